//! A server on loopback, for the answers and the clocks that a real one cannot be made to have.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    sync::mpsc,
    thread,
    time::SystemTime,
};

use serde_json::Value;

/// Returns its URL, and the bodies that it took. `answer` gives the status and the date for each.
pub(super) fn serve(
    answer: impl Fn(&Value) -> (u16, SystemTime) + Send + 'static,
) -> (String, mpsc::Receiver<Value>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (taken, bodies) = mpsc::channel();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut reader = BufReader::new(&stream);
            (&mut reader).lines().map_while(Result::ok).find(String::is_empty);
            let body = serde_json::Deserializer::from_reader(reader).into_iter::<Value>().next();
            let Some(Ok(body)) = body else { continue };
            let (status, date) = answer(&body);
            if status == 200 && taken.send(body).is_err() {
                return;
            }
            let date = httpdate::fmt_http_date(date);
            let _ =
                write!(stream, "HTTP/1.1 {status} \r\nDate: {date}\r\nConnection: close\r\n\r\n");
        }
    });
    (url, bodies)
}
