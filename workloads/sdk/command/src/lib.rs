//! Runs a user's program for a task.
//!
//! In `meshctl`, [`flags`] reads what all such workloads take into a [`Setup`], which travels in the job's parameters.
//! In a worker, a [`Launcher`] gives each command a clean [`Folder`] and environment, and starts it as a [`Process`].

mod environment;
mod error_log;
pub mod flags;
mod folder;
mod launcher;
mod oom;
mod process;
mod process_tree;
mod sandbox;
mod setup;
mod sharing;
mod shipped;

pub use environment::Environment;
pub use error_log::ErrorLog;
pub use folder::{Folder, Given};
pub use launcher::{Input, Launcher};
pub use process::{Ending, Event, Process};
pub use sandbox::private::{HOSTS_FOLDER, SERVICE_DIR, default_data_dirs, list_secret_files, register};
pub use sandbox::sandbox_notes;
pub use setup::{Setup, is_plain, os_text, word};
pub use sharing::{Piece, SharedFiles};
pub use shipped::Shipped;
