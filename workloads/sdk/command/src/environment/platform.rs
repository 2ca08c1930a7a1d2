//! What a machine must be for an environment's compiled programs to start on it.

use std::ffi::CStr;

use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub struct Platform {
    pub architecture: String,
    /// The N of glibc 2.N.
    pub glibc: u32,
}

impl Platform {
    pub fn here() -> Self {
        // SAFETY: it gives a constant string, which ends with a zero byte.
        let version = unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) };
        let glibc = glibc_in(&version.to_string_lossy(), "2.").unwrap_or(0);
        Self { architecture: std::env::consts::ARCH.into(), glibc }
    }

    pub fn check(&self, node: &Self) -> Result<(), String> {
        if node.architecture != self.architecture {
            return Err(format!(
                "the environment is for {}, and the node is {}: submit from a machine like it",
                self.architecture, node.architecture
            ));
        }
        if node.glibc < self.glibc {
            return Err(format!(
                "the environment needs glibc 2.{}, and the node has 2.{}: submit from a machine as old as it",
                self.glibc, node.glibc
            ));
        }
        Ok(())
    }
}

/// The number that follows `start`.
pub fn glibc_in(text: &str, start: &str) -> Option<u32> {
    text.split_once(start)?.1.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_architecture_or_an_older_glibc_is_named() {
        let platform = |architecture: &str, glibc| Platform { architecture: architecture.into(), glibc };
        let check = |node| platform("x86_64", 28).check(&node);
        assert!(check(platform("x86_64", 28)).is_ok() && Platform::here().glibc >= 17);
        assert!(check(platform("aarch64", 36)).unwrap_err().contains("the node is aarch64"));
        assert!(
            check(platform("x86_64", 17)).unwrap_err().contains("needs glibc 2.28, and the node has 2.17")
        );
    }
}
