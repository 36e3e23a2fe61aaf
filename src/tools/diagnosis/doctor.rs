//! The op suite, on the user's devices.

use super::Diagnosis;
use crate::Result;
use crate::backend::suite::{Case, TABLES};
use crate::backend::wgpu::{Gpu, Restrictions};
use crate::backend::{Device, DeviceChoice, cpu};

/// Tests every op and format on each kernel variant of a device, or with [`DeviceChoice::Auto`] of all devices.
/// `report` gets each variant as soon as it is done.
pub async fn doctor(choice: DeviceChoice, mut report: impl FnMut(Diagnosis)) -> Result<()> {
    let cases: Vec<Case> = TABLES.iter().flat_map(|table| table()).collect();
    let (mut devices, ranks) = match choice {
        DeviceChoice::Auto => (cpu::variants(None), 0..Gpu::count().await),
        DeviceChoice::Cpu => (cpu::variants(None), 0..0),
        DeviceChoice::Gpu(rank) => (vec![], rank..rank.saturating_add(1)),
        DeviceChoice::Reference | DeviceChoice::Cuda(_) => (vec![choice.open(None).await?], 0..0),
    };
    if choice == DeviceChoice::Auto && ranks.is_empty() {
        tracing::warn!("no GPU adapter was found, so only the CPU is tested");
    }
    for rank in ranks {
        match Gpu::open(rank, Restrictions::default()).await {
            Ok(gpu) => {
                let baseline = gpu.baseline().await?;
                devices.extend([Box::new(gpu), baseline]);
            }
            Err(error) if choice == DeviceChoice::Auto => {
                report(Diagnosis {
                    device: format!("gpu:{rank}"),
                    passed: 0,
                    faults: vec![error.to_string()],
                });
            }
            Err(error) => return Err(error),
        }
    }
    if choice == DeviceChoice::Auto && cfg!(feature = "cuda") {
        for number in 0.. {
            match DeviceChoice::Cuda(number).open(None).await {
                Ok(device) => devices.push(device),
                Err(_) if number > 0 => break,
                Err(error) => {
                    tracing::warn!("CUDA is not tested: {error}");
                    break;
                }
            }
        }
    }
    for device in devices {
        report(examine(&*device, &cases).await);
    }
    Ok(())
}

pub(super) async fn examine(device: &dyn Device, cases: &[Case]) -> Diagnosis {
    let mut faults = vec![];
    let cases = Vec::from_iter(cases.iter().filter(|case| device.lacks(&case.graph).is_none()));
    for case in &cases {
        faults.extend(case.check(device).await.err().map(|fault| fault.to_string()));
    }
    Diagnosis { device: device.details(), passed: cases.len() - faults.len(), faults }
}
