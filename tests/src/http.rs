//! Just enough HTTP to ask a server of the lab.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use serde_json::Value;

#[track_caller]
pub(crate) fn get_json(port: u16, path: &str) -> Value {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).expect("a running server");
    let mut answer = String::new();
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n")
        .and_then(|()| stream.read_to_string(&mut answer))
        .expect("an answer");
    let body = answer.split_once("\r\n\r\n").unwrap_or_default().1;
    serde_json::from_str(body).unwrap_or_else(|_| panic!("{answer}"))
}
