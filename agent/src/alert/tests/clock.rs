use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    thread,
    time::{Duration, SystemTime},
};

use serde_json::{Value, json};

use crate::{
    alert::{
        alertmanager::{Entry, post},
        endpoint::{Address, Endpoint, Location},
    },
    outbound::FileSet,
    series::Timestamp,
};

const LIFETIME: Duration = Duration::from_secs(900);

/// When the second of two alerts ends, at a server whose clock shows `date`.
async fn end_of_an_alert(date: SystemTime) -> Timestamp {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let serve = move |_| {
        let (mut stream, date) = (listener.accept().unwrap().0, httpdate::fmt_http_date(date));
        let mut reader = BufReader::new(&stream);
        (&mut reader).lines().find(|line| line.as_ref().unwrap().is_empty());
        let body = serde_json::Deserializer::from_reader(reader).into_iter::<Value>().next();
        write!(stream, "HTTP/1.1 204 \r\nDate: {date}\r\nConnection: close\r\n\r\n").unwrap();
        body.unwrap().unwrap()
    };
    let server = thread::spawn(move || [1, 2].map(serve));

    let files = FileSet { headers: None, ca: None, cert: None, key: None };
    let address = Address::open(Location::Given { key: "url".into(), url }, files);
    let endpoint = Endpoint::new(address.unwrap());
    let entry = json!({ "labels": {}, "annotations": {}, "status": null });
    let entry: Entry = serde_json::from_value(entry).unwrap();
    for _ in 0..2 {
        post(&endpoint, [(&entry, LIFETIME)]).await.unwrap();
    }
    let [_, second] = server.join().unwrap();
    serde_json::from_value(second[0]["endsAt"].clone()).unwrap()
}

#[tokio::test]
async fn an_alert_lasts_by_alertmanagers_clock_when_the_hosts_is_off() {
    let (now, day) = (SystemTime::now(), Duration::from_secs(86_400));
    for date in [now + day, now - day, now] {
        let lasts = end_of_an_alert(date).await.since(date.into());
        assert!(lasts.abs_diff(LIFETIME) < Duration::from_secs(60), "{lasts:?}");
    }
}
