//! `sconce tune`

use std::time::Duration;

use anyhow::Result;
use pollster::block_on;
use sconce::DeviceChoice;

use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// gpu or gpu:N
    #[arg(long, default_value = "gpu")]
    device: DeviceChoice,
    /// Try no further kernel after about this long
    #[arg(long, value_name = "N", default_value_t = 60)]
    seconds: u64,
}

pub fn run(args: Args) -> Result<()> {
    let mut printed = Ok(());
    let file = block_on(sconce::tune(args.device, Duration::from_secs(args.seconds), |trial| {
        if printed.is_ok() {
            printed = output::line(trial);
        }
    }))?;
    printed?;
    output::line(format_args!("Kept in {}. Delete it to return to the defaults.", file.display()))
}
