//! Holds the detector to OpenCV: its recorded answers, and the library itself.

mod recorded;
mod support;
