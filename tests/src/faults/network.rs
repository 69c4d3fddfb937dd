//! A network namespace for one suite, in which a packet filter touches nothing else. It needs root.

use std::{fs, io, process::Command};

use crate::run;

pub(super) fn obstacle() -> Option<String> {
    let listed = Command::new("unshare").args(["--net", "nft", "list", "tables"]).output();
    let is_possible = listed.is_ok_and(|output| output.status.success());
    (!is_possible)
        .then(|| "A packet filter needs root, and the packages nftables and iproute2.".into())
}

/// It holds for this thread, and for the threads and programs that it starts from now on.
#[expect(unsafe_code)]
pub(super) fn enter_new_namespace() {
    // SAFETY: the call takes no pointer, and this flag changes no memory and no descriptor.
    let result = unsafe { libc::unshare(libc::CLONE_NEWNET) };
    assert!(result == 0, "cannot make a network namespace: {}", io::Error::last_os_error());
    // Packets get the size that they have on a real link.
    run(Command::new("ip").args("link set lo mtu 1500 gso_max_size 1500 up".split(' ')));
}

/// One nftables rule for the packets that arrive, until this is dropped.
pub(super) struct Filter(());

impl Filter {
    pub(super) fn new(rule: &str) -> Self {
        let namespace =
            |of: &str| fs::read_link(format!("/proc/{of}/ns/net")).expect("a namespace");
        assert!(namespace("thread-self") != namespace("self"), "the fault lacks `own_network`");
        run(Command::new("nft").arg(format!(
            "add table inet lab; add chain inet lab input {{ type filter hook input priority 0; }}; \
             add rule inet lab input {rule}"
        )));
        Self(())
    }
}

impl Drop for Filter {
    fn drop(&mut self) {
        let _ = Command::new("nft").arg("delete table inet lab").output();
    }
}
