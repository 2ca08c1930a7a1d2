//! Haar cascade detection that gives OpenCV's boxes exactly.
