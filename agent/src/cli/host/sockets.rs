//! The TCP sockets that listen on this host, as the kernel lists them.

use std::net::SocketAddr;

use procfs_core::{
    ExplicitSystemInfo, FromReadSI, ProcResult,
    net::{TcpNetEntries, TcpState},
};

/// Every address at which something listens on `port`.
pub(crate) fn listening(port: u16) -> ProcResult<Vec<SocketAddr>> {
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
    Ok(sockets.iter().map(|it| (it.local_address.ip().to_canonical(), port).into()).collect())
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
    fn a_connected_socket_is_not_a_listener() {
        let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = server.local_addr().unwrap();
        let _client = std::net::TcpStream::connect(address).unwrap();
        let _accepted = server.accept().unwrap();
        assert_eq!(listening(address.port()).unwrap(), [address]);
    }
}
