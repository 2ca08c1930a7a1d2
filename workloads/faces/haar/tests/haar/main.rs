//! Holds the detector to OpenCV: its recorded answers, and the library itself.

mod bad_input;
mod recorded;
mod rules;
mod shipped;
mod support;
