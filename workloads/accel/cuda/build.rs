fn main() {
    println!("cargo::rerun-if-changed=shim");
    if mesh_cuda_build::shim_is_wanted() {
        mesh_cuda_build::compile_for_host("shim/fibres.cpp".as_ref(), "mesh_cuda_fibres");
    }
}
