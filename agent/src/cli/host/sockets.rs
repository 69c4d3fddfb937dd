//! The TCP sockets that listen on this host, as the kernel lists them.

use std::{
    fs::File,
    io::{self, BufRead, BufReader},
    net::{IpAddr, SocketAddr},
};

/// Every address at which something listens on `port`.
pub(crate) fn listening(port: u16) -> io::Result<Vec<SocketAddr>> {
    // A kernel without IPv6 has no table for it.
    let tables = [File::open("/proc/net/tcp")?].into_iter().chain(File::open("/proc/net/tcp6"));
    let lines = tables.flat_map(|table| BufReader::new(table).lines().map_while(Result::ok));
    Ok(lines.filter_map(|line| listener(&line)).filter(|address| address.port() == port).collect())
}

fn listener(line: &str) -> Option<SocketAddr> {
    let [_, local, _, "0A", ..] = line.split_whitespace().collect::<Vec<_>>()[..] else {
        return None;
    };
    let (host, port) = local.split_once(':')?;
    // An address is shown as words in the machine's byte order.
    let word =
        |at: usize| u32::from_str_radix(host.get(at..at + 8)?, 16).ok().map(u32::to_ne_bytes);
    let bytes = (0..host.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let v4 = <[u8; 4]>::try_from(&bytes[..]).map(IpAddr::from);
    let ip = v4.or_else(|_| <[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from)).ok()?;
    Some(SocketAddr::new(ip.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listener_is_found_with_its_address() {
        let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = socket.local_addr().unwrap();
        assert_eq!(listening(address.port()).unwrap(), [address]);

        let line = |state| format!("0: {}:270F {0}:0000 {state} 0", "0".repeat(32));
        assert_eq!(listener(&line("0A")), "[::]:9999".parse().ok());
        assert_eq!(listener(&line("01")), None);
    }
}
