//! Compiles the .proto files with protox, so that building needs no protoc.

use std::path::PathBuf;
use std::{env, fs};

use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=gpufarm");
    let services =
        ["gpufarm/v1/operator.proto", "gpufarm/v1/agent.proto", "gpufarm/v1/access.proto"];
    let descriptors = protox::compile(services, ["."])?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), descriptors.encode_to_vec())?;
    let secrets = [".gpufarm.v1.EnrolRequest", ".gpufarm.v1.Secret"];
    tonic_prost_build::configure()
        .btree_map(".")
        .extern_path(".gpufarm.v1.Trace", "crate::convert::trace::Trace")
        .skip_debug(secrets.map(String::from))
        .compile_fds(descriptors)?;
    Ok(())
}
