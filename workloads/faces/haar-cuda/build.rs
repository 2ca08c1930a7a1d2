fn main() {
    mesh_cuda_build::compile_kernels("kernels/haar.cu");
}
