//! Just enough HTTP to ask a server of the lab.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use serde_json::Value;

#[track_caller]
pub(crate) fn get_json(port: u16, path: &str) -> Value {
    let body = send(port, &format!("GET {path}"), "");
    serde_json::from_str(&body).unwrap_or_else(|_| panic!("{body}"))
}

/// `request` is a method and a path. Returns the body of the answer.
#[track_caller]
pub(crate) fn send(port: u16, request: &str, body: &str) -> String {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).expect("a running server");
    let message = format!("{request} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    let mut answer = String::new();
    stream
        .write_all(message.as_bytes())
        .and_then(|()| stream.read_to_string(&mut answer))
        .expect("an answer");
    answer.split_once("\r\n\r\n").unwrap_or_default().1.into()
}
