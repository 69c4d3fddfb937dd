//! The TCP sockets that listen on this host, as the kernel lists them.

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use procfs_core::{
    ExplicitSystemInfo, FromReadSI, ProcResult,
    net::{TcpNetEntries, TcpNetEntry, TcpState},
};

/// Every address at which something listens on `port`.
pub(crate) fn listening(port: u16) -> ProcResult<Vec<SocketAddr>> {
    let sockets = listeners(port)?;
    Ok(sockets.iter().map(|it| (it.local_address.ip().to_canonical(), port).into()).collect())
}

/// Whether the process at `folder` listens on `port`, only on loopback, and no other does.
pub(crate) fn listens_alone_on_loopback(folder: &Path, port: u16) -> bool {
    let sockets = listeners(port).unwrap_or_default();
    let links = Vec::from_iter(sockets.iter().map(|it| format!("socket:[{}]", it.inode)));
    let open = fs::read_dir(folder.join("fd")).into_iter().flatten().flatten();
    let open = Vec::from_iter(open.filter_map(|entry| fs::read_link(entry.path()).ok()));
    !sockets.is_empty()
        && sockets.iter().all(|it| it.local_address.ip().to_canonical().is_loopback())
        && links.iter().all(|link| open.contains(&PathBuf::from(link)))
}

fn listeners(port: u16) -> ProcResult<Vec<TcpNetEntry>> {
    // The parser uses only the byte order.
    let is_little_endian = cfg!(target_endian = "little");
    let system = ExplicitSystemInfo {
        is_little_endian,
        boot_time_secs: 0,
        ticks_per_second: 0,
        page_size: 0,
    };
    let mut sockets = TcpNetEntries::from_file("/proc/net/tcp", &system)?.0;
    // A kernel without IPv6 has no table for it.
    if let Ok(ipv6) = TcpNetEntries::from_file("/proc/net/tcp6", &system) {
        sockets.extend(ipv6.0);
    }
    sockets.retain(|it| it.state == TcpState::Listen && it.local_address.port() == port);
    Ok(sockets)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listener_is_found_with_its_address() {
        let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = socket.local_addr().unwrap();
        assert_eq!(listening(address.port()).unwrap(), [address]);
    }

    #[test]
    fn only_the_process_that_holds_a_listener_has_its_port() {
        let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let port = socket.local_addr().unwrap().port();
        assert!(listens_alone_on_loopback("/proc/self".as_ref(), port));
        let parent = format!("/proc/{}", std::os::unix::process::parent_id());
        assert!(!listens_alone_on_loopback(parent.as_ref(), port));
    }

    #[test]
    fn a_connected_socket_is_not_a_listener() {
        let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = server.local_addr().unwrap();
        let _client = std::net::TcpStream::connect(address).unwrap();
        let _accepted = server.accept().unwrap();
        assert_eq!(listening(address.port()).unwrap(), [address]);
    }
}
