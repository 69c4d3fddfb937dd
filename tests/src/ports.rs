//! Loopback ports that nothing else takes before, or between, the runs of their server.

use std::{
    net::{Ipv4Addr, TcpListener, UdpSocket},
    ops::Range,
    sync::Mutex,
};

use crate::locked;

/// Below the range from which the kernel picks ports for outgoing connections.
const PORTS: Range<u16> = 20_000..32_000;
const BLOCK: u16 = 50;

/// A process claims a block by holding the UDP port of its first number.
static CLAIMS: Mutex<Vec<UdpSocket>> = Mutex::new(Vec::new());
static UNUSED: Mutex<Vec<u16>> = Mutex::new(Vec::new());

/// A TCP port that no other call, in any process, returns while this process lives.
pub fn free_port() -> u16 {
    let mut unused = locked(&UNUSED);
    loop {
        match unused.pop() {
            Some(port) => return port,
            None => *unused = claim_block(),
        }
    }
}

fn claim_block() -> Vec<u16> {
    let (first, claim) = PORTS
        .step_by(BLOCK.into())
        .find_map(|first| Some((first, UdpSocket::bind((Ipv4Addr::LOCALHOST, first)).ok()?)))
        .expect("a free block of loopback ports");
    locked(&CLAIMS).push(claim);
    (first..first + BLOCK)
        .filter(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok())
        .collect()
}
