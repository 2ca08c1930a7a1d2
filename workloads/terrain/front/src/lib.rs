//! The flags of the terrain workload, apart from GDAL and CUDA.
