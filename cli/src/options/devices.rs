//! The devices and workers that share a model's layers.

use sconce::{ClusterKey, DeviceChoice, EngineOptions};

#[derive(clap::Args)]
pub struct DeviceArgs {
    /// auto, cpu, gpu, gpu:N, cuda, cuda:N or reference; or several that share the layers, such as gpu:0,gpu:1
    #[arg(long, default_value = "auto", value_delimiter = ',')]
    device: Vec<DeviceChoice>,
    /// Workers that share the layers, or `auto` to find them on the local network. $SCONCE_CLUSTER_KEY is their key
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',')]
    rpc: Vec<String>,
    /// Each one's share of the layers, workers first, such as 3,1 (-ts) [default: by free memory and speed]
    #[arg(long, value_name = "N,...", value_parser = shares)]
    tensor_split: Option<Shares>,
    /// The GPU to use; or of several devices, the one that runs last and has the output head (-mg)
    #[arg(long, value_name = "N")]
    main_gpu: Option<usize>,
}

#[derive(Clone)]
struct Shares(Vec<f32>);

/// llama.cpp takes slashes too.
fn shares(text: &str) -> Result<Shares, &'static str> {
    text.split([',', '/'])
        .map(|share| share.trim().parse())
        .collect::<Result<_, _>>()
        .map(Shares)
        .map_err(|_| "write the shares as 3,1")
}

pub fn cluster_key() -> Option<ClusterKey> {
    ClusterKey::new(&std::env::var_os("SCONCE_CLUSTER_KEY")?.to_string_lossy())
}

impl DeviceArgs {
    pub fn apply(&self, options: &mut EngineOptions) {
        let mut devices = self.device.clone();
        let shares = self.tensor_split.clone().map_or(vec![], |shares| shares.0);
        // As in llama.cpp, where no devices are listed, shares and -mg count the GPUs.
        let numbered: Option<fn(usize) -> DeviceChoice> = match devices[..] {
            [DeviceChoice::Auto | DeviceChoice::Gpu(0)] => Some(DeviceChoice::Gpu),
            [DeviceChoice::Cuda(0)] => Some(DeviceChoice::Cuda),
            _ => None,
        };
        if let Some(numbered) = numbered.filter(|_| self.rpc.is_empty()) {
            if shares.len() > 1 {
                devices = (0..shares.len()).map(numbered).collect();
            } else if let Some(rank @ 1..) = self.main_gpu {
                devices = vec![numbered(rank)];
            }
        }
        if self.rpc.is_empty() && devices.len() == 1 && shares.len() > 1 {
            crate::output::note("there is one device, so `-ts` has no effect");
        }
        options.device = devices.remove(0);
        options.more_devices = devices;
        options.workers = self.rpc.iter().map(|name| name.trim().into()).collect();
        options.tensor_split = shares;
        options.main_device = self.main_gpu;
        options.cluster_key = cluster_key();
    }
}
