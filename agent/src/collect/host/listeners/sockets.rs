//! The listening TCP sockets of the agent's network namespace, from the kernel's `sock_diag`.
//!
//! Unlike a read of `/proc/net/tcp`, this does not visit the connections, and it tells each
//! socket's limit and drops. The layouts are those of `linux/netlink.h` and `linux/inet_diag.h`.

use std::{
    io::{self, ErrorKind, Read},
    net::{IpAddr, SocketAddr},
};

use socket2::{Domain, Socket, Type};

const HEADER_BYTES: usize = 16;
const REQUEST_BYTES: usize = 72;
const SOCKET_BYTES: usize = 72;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const TCP_LISTEN: u32 = 10;
const INET_DIAG_SKMEMINFO: u16 = 7;
/// This is where `SK_MEMINFO_DROPS` is in its attribute, after the attribute's own header.
const DROPS_AT: usize = 4 + 8 * 4;
/// The kernel puts at most this much in one reply.
const REPLY_BYTES: usize = 32 << 10;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct ListeningSocket {
    pub address: SocketAddr,
    pub user: u32,
    pub inode: u32,
    pub queue: u32,
    pub limit: u32,
    /// Kernels before 4.7 do not count them.
    pub drops: Option<u32>,
}

pub(super) fn listening() -> io::Result<Vec<ListeningSocket>> {
    let protocol = Some(libc::NETLINK_SOCK_DIAG.into());
    let mut kernel = Socket::new(Domain::from(libc::AF_NETLINK), Type::DGRAM, protocol)?;
    // The kernel writes each reply during our own calls, so there is nothing to wait for.
    kernel.set_nonblocking(true)?;
    let mut sockets = Vec::new();
    let mut reply = vec![0; REPLY_BYTES];
    for family in [libc::AF_INET, libc::AF_INET6] {
        kernel.send(&request(family as u8))?;
        loop {
            let length = kernel.read(&mut reply)?;
            if parse_reply(&reply[..length], &mut sockets).ok_or(ErrorKind::InvalidData)? {
                break;
            }
        }
    }
    Ok(sockets)
}

fn request(family: u8) -> Vec<u8> {
    let mut bytes = Vec::from((REQUEST_BYTES as u32).to_ne_bytes());
    bytes.extend(SOCK_DIAG_BY_FAMILY.to_ne_bytes());
    bytes.extend(((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16).to_ne_bytes());
    bytes.resize(HEADER_BYTES, 0);
    bytes.extend([family, libc::IPPROTO_TCP as u8, 1 << (INET_DIAG_SKMEMINFO - 1), 0]);
    bytes.extend((1_u32 << TCP_LISTEN).to_ne_bytes());
    bytes.resize(REQUEST_BYTES, 0);
    bytes
}

/// Returns whether this was the last reply, or `None` if the kernel reports an error.
fn parse_reply(mut reply: &[u8], sockets: &mut Vec<ListeningSocket>) -> Option<bool> {
    loop {
        let length = u32::from_ne_bytes(bytes_at(reply, 0)?) as usize;
        let body = reply.get(HEADER_BYTES..length)?;
        match u16::from_ne_bytes(bytes_at(reply, 4)?) {
            SOCK_DIAG_BY_FAMILY => sockets.push(parse_socket(body)?),
            kind if i32::from(kind) == libc::NLMSG_DONE => {
                return (i32::from_ne_bytes(bytes_at(body, 0)?) == 0).then_some(true);
            }
            _ => return None,
        }
        reply = reply.get(length.next_multiple_of(4)..).unwrap_or_default();
        if reply.is_empty() {
            return Some(false);
        }
    }
}

fn parse_socket(body: &[u8]) -> Option<ListeningSocket> {
    let number = |at| bytes_at(body, at).map(u32::from_ne_bytes);
    let ip = match i32::from(*body.first()?) {
        libc::AF_INET => IpAddr::from(bytes_at::<4>(body, 8)?),
        // Java binds an IPv4 address in its IPv6 form.
        _ => IpAddr::from(bytes_at::<16>(body, 8)?).to_canonical(),
    };
    Some(ListeningSocket {
        address: SocketAddr::new(ip, u16::from_be_bytes(bytes_at(body, 4)?)),
        queue: number(56)?,
        limit: number(60)?,
        user: number(64)?,
        inode: number(68)?,
        drops: drops(body.get(SOCKET_BYTES..)?),
    })
}

fn drops(mut attributes: &[u8]) -> Option<u32> {
    loop {
        let length = usize::from(u16::from_ne_bytes(bytes_at(attributes, 0)?)).max(4);
        if u16::from_ne_bytes(bytes_at(attributes, 2)?) == INET_DIAG_SKMEMINFO {
            return bytes_at(attributes.get(..length)?, DROPS_AT).map(u32::from_ne_bytes);
        }
        attributes = attributes.get(length.next_multiple_of(4)..)?;
    }
}

fn bytes_at<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

#[cfg(test)]
mod tests {
    use std::{net::TcpStream, time::Duration};

    use super::*;

    fn listen(backlog: i32) -> (Socket, SocketAddr) {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        socket.listen(backlog).unwrap();
        let address = socket.local_addr().unwrap().as_socket().unwrap();
        (socket, address)
    }

    #[test]
    fn only_the_socket_that_overflows_has_drops() {
        let ((_full, full), (_idle, idle)) = (listen(1), listen(50));
        let connect = |_| TcpStream::connect_timeout(&full, Duration::from_millis(200)).ok();
        let _clients = [(); 4].map(connect);
        let sockets = listening().unwrap();
        let [full, idle] =
            [full, idle].map(|address| sockets.iter().find(|it| it.address == address).unwrap());
        assert!(full.limit == 1 && full.queue >= 1 && full.drops > Some(0), "{full:?}");
        assert_eq!((idle.limit, idle.queue, idle.drops), (50, 0, Some(0)));
        assert_eq!(idle.user, rustix::process::geteuid().as_raw());
    }

    #[test]
    fn a_reply_that_is_cut_short_is_an_error() {
        let message = request(libc::AF_INET as u8);
        for length in 0..=message.len() {
            assert_eq!(parse_reply(&message[..length], &mut Vec::new()), None);
        }
    }
}
