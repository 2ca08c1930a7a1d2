//! Tests that need other programs. `scripts/test` installs those, and runs these, when it is given the test data.

mod dashboard;
mod environments;
mod package;
mod python;
mod s3;
pub mod seaweed;
