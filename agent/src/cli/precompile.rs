use std::path::PathBuf;

use anyhow::Context;
use clap::Args;

use crate::policy::precompiled;

#[derive(Args)]
pub(super) struct Options {
    /// Where to write; by default where this program looks: ../lib/brokerguard/compiled
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,
}

pub(super) fn run(options: &Options) -> anyhow::Result<()> {
    let folder = options.out.clone().map_or_else(precompiled::folder, Ok)?;
    precompiled::write(&folder).with_context(|| {
        format!("cannot write to {}; run this as the owner of the program", folder.display())
    })
}
