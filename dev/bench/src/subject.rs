//! The devices under test.

use std::{path::Path, slice, sync::Arc};

use anyhow::{Context, Result, ensure};
use gpufarm_kernels::{Backend, Device, DeviceKind};
use gpufarm_model::{CaseName, Observation, Params, Seed};
use gpufarm_suites::{Capture, Request};

#[derive(clap::Args)]
pub struct Choice {
    /// Use this back end alone.
    #[arg(long, global = true, value_parser = ["hip", "opencl"])]
    backend: Option<String>,
    /// Use a CPU device where a back end has no GPU.
    #[arg(long, global = true)]
    include_cpu: bool,
}

impl Choice {
    /// The first usable device of each back end.
    pub fn open(&self, cache: Option<&Path>) -> Result<Vec<Device>> {
        let mut devices = Vec::new();
        for backend in [Backend::Hip, Backend::OpenCl] {
            if self
                .backend
                .as_ref()
                .is_some_and(|name| !name.eq_ignore_ascii_case(&backend.to_string()))
            {
                continue;
            }
            let listed = gpufarm_kernels::enumerate(backend).devices;
            let first = |kind| listed.iter().position(|info| info.target.kind == kind);
            let index =
                first(DeviceKind::Gpu).or(first(DeviceKind::Cpu).filter(|_| self.include_cpu));
            if let Some(index) = index {
                let device = gpufarm_kernels::open(backend, index, cache)?;
                let info = device.info();
                println!("{backend}: {}, driver {}, {}", info.model, info.driver, info.compiler);
                devices.push(device);
            }
        }
        ensure!(!devices.is_empty(), "no GPU was found; `farmctl devices` says why");
        Ok(devices)
    }
}

pub fn observe(
    device: &Device,
    case: &CaseName,
    params: &Params,
    seed: Seed,
) -> Result<Observation> {
    let (devices, stdout) = (slice::from_ref(device), &Capture::start()?);
    let request = Request {
        case,
        devices,
        seed,
        params,
        on_phase: Arc::new(drop),
        stdout,
        network: &Default::default(),
    };
    gpufarm_suites::run(&request).observations.pop().context("the case gave no observation")
}
