use std::{
    fs,
    io::{Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    thread,
};

use flate2::read::GzDecoder;
use http::{Request, header};
use http_body_util::BodyExt;

use super::{requests::Client, *};
use crate::{
    config::Config,
    model::{DataSource, Snapshot, SourceHealth},
    runtime,
    series::{Kind, Labels, Metric, Reading, Store},
};

const INTERVAL: Duration = Duration::from_secs(10);
const LOGIN: &str = "Authorization: Basic dTpvbmU=\r\n";
const NEW_LOGIN: &str = "Authorization: basic dTp0d28=\r\n";

fn page(config: &str, jmx: SourceHealth) -> Page {
    let mut snapshot = Snapshot { sources: [(DataSource::Jmx, jmx)].into(), ..Snapshot::default() };
    snapshot.node.node_id = Some(7);
    let mut store = Store::default();
    let topics = ["a", "tmp"].map(|topic| (Labels::new([("topic", topic)]), 2.0));
    for name in ["team.io", "team_io"] {
        let reading =
            Reading::complete(&Metric::own(name, Kind::Counter, "By", ""), topics.clone());
        store.record(snapshot.at, &reading, INTERVAL);
    }
    let unreadable = Reading::unreadable(&Metric::own("lost", Kind::Gauge, "", ""));
    store.record(snapshot.at, &unreadable, INTERVAL);
    Page::new(&toml::from_str::<Config>(config).unwrap(), &snapshot, &store)
}

fn healthy() -> Page {
    page("export.topics.exclude = ['tmp']\notlp.resource.'host.name' = 'h'", SourceHealth::Up)
}

/// A client of a server whose last round ended `age` seconds ago.
fn client(config: &str, page: Option<Page>, age: u64) -> Client {
    let config = toml::from_str(config).unwrap();
    let access = Arc::new(Access::new(&config, Files::read(&config).unwrap()).unwrap());
    let last_round = Instant::now() - Duration::from_secs(age);
    let page = page.map(Arc::new);
    let state = State { access: None, fault: None, page, last_round, interval: INTERVAL };
    Client { access, state: Arc::new(Mutex::new(state)), has_certificate: false }
}

/// The status of `/metrics`, `/livez` and `/readyz`.
fn statuses(client: &Client) -> [u16; 3] {
    ["/metrics", "/livez", "/readyz"].map(|path| {
        let request = Request::get(path).body(()).unwrap();
        runtime::block_on(client.answer(request)).unwrap().status().as_u16()
    })
}

#[test]
fn an_old_round_is_not_served_and_only_stuck_rounds_end_liveness() {
    assert_eq!(statuses(&client("", None, 0)), [503, 200, 200]);
    assert_eq!(statuses(&client("", Some(healthy()), 30)), [200, 200, 200]);
    assert_eq!(statuses(&client("", Some(healthy()), 46)), [503, 200, 200]);
    assert_eq!(statuses(&client("", Some(healthy()), 211)), [503, 503, 200]);
    assert_eq!(statuses(&client("metrics = false", Some(healthy()), 0)), [404, 200, 200]);
}

#[test]
fn a_broker_that_is_down_fails_no_probe() {
    let down = || Some(page("", SourceHealth::Unreachable { reason: "refused".into() }));
    assert_eq!(statuses(&client("", down(), 0)), [200, 200, 200]);
    assert_eq!(statuses(&client("names = 'jmx_exporter'", down(), 0)), [503, 200, 200]);
    assert_eq!(statuses(&client("fail_without_broker = true", down(), 0)), [503, 200, 200]);
    assert_eq!(statuses(&client("fail_without_broker = true", Some(healthy()), 0)), [200; 3]);
}

#[test]
fn the_page_has_what_is_exported_with_or_without_gzip() {
    let client = client("", Some(healthy()), 0);
    let body = |encodings| {
        let request = Request::get("/metrics").header(header::ACCEPT_ENCODING, encodings);
        let read = async { client.answer(request.body(()).unwrap()).await.collect().await };
        runtime::block_on(read).unwrap().unwrap().to_bytes()
    };
    let expected = "# TYPE team_io_bytes_total counter\n\
        team_io_bytes_total{topic=\"a\",kafka_node_id=\"7\"} 2\n\
        # HELP target_info Whose data this is.\n# TYPE target_info gauge\n\
        target_info{host_name=\"h\",kafka_node_id=\"7\"} 1\n";
    assert_eq!(body("gzip;q=0, br"), expected);
    let mut unpacked = String::new();
    GzDecoder::new(&body("br, GZIP;q=0.5")[..]).read_to_string(&mut unpacked).unwrap();
    assert_eq!(unpacked, expected);
}

fn start(config: &Prometheus) -> Server {
    Server::start(Some(config.clone()), INTERVAL, &runtime::in_background().unwrap())
}

fn on_free_port() -> Prometheus {
    let listen = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    Prometheus { listen, ..Prometheus::default() }
}

/// Ends one round after another, until the condition holds.
#[track_caller]
fn rounds_until(server: &Server, holds: impl Fn() -> bool) {
    for _ in 0..6_000 {
        server.publish(Some(healthy()));
        if holds() {
            return;
        }
        thread::sleep(Duration::from_millis(10));
    }
    panic!("the condition never held: {:?}", server.self_report().faults);
}

fn get(address: SocketAddr, path: &str, headers: &str) -> Option<u16> {
    let mut stream = TcpStream::connect(address).ok()?;
    stream.write_all(format!("GET {path} HTTP/1.1\r\n{headers}\r\n").as_bytes()).ok()?;
    let mut start = [0; 12];
    stream.read_exact(&mut start).ok()?;
    str::from_utf8(&start[9..]).ok()?.parse().ok()
}

fn cause(server: &Server) -> Option<String> {
    server.self_report().faults.pop()?.cause
}

#[test]
fn a_port_that_is_taken_is_a_fault_until_it_is_free() {
    let other = TcpListener::bind("127.0.0.1:0").unwrap();
    let config = Prometheus { listen: other.local_addr().unwrap(), ..Prometheus::default() };
    let server = start(&config);
    rounds_until(&server, || cause(&server).as_deref() == Some("port-taken"));
    drop(other);
    rounds_until(&server, || cause(&server).is_none());
    assert_eq!(get(config.listen, "/metrics", ""), Some(200));

    let moved = on_free_port();
    server.reconfigure(Some(moved.clone()), INTERVAL);
    rounds_until(&server, || get(moved.listen, "/metrics", "") == Some(200));
    rounds_until(&server, || TcpListener::bind(config.listen).is_ok());
    server.reconfigure(None, INTERVAL);
    rounds_until(&server, || TcpListener::bind(moved.listen).is_ok());
}

#[test]
fn a_password_is_replaced_while_running_and_a_bad_file_opens_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("password");
    let (username, password_file) = (Some("u".into()), Some(file.clone()));
    let config = Prometheus { username, password_file, ..on_free_port() };
    let metrics = |login| get(config.listen, "/metrics", login);
    assert_eq!(check(&config).unwrap_err().key, "prometheus.password_file");
    let server = start(&config);
    rounds_until(&server, || cause(&server).as_deref() == Some("port-closed"));

    fs::write(&file, "one\n").unwrap();
    rounds_until(&server, || cause(&server).is_none());
    assert_eq!([LOGIN, NEW_LOGIN, ""].map(metrics), [200, 401, 401].map(Some));
    assert_eq!(get(config.listen, "/", ""), Some(401));
    assert_eq!(get(config.listen, "/livez", ""), Some(200));

    fs::write(&file, "").unwrap();
    rounds_until(&server, || cause(&server).as_deref() == Some("not-reloaded"));
    let empty = "Authorization: Basic dTo=\r\n";
    assert_eq!([LOGIN, empty].map(metrics), [200, 401].map(Some));

    fs::write(&file, "two").unwrap();
    rounds_until(&server, || metrics(NEW_LOGIN) == Some(200));
    assert_eq!(metrics(LOGIN), Some(401));
}

#[test]
fn idle_connections_and_large_requests_lock_no_probe_out() {
    let config = on_free_port();
    let server = start(&config);
    rounds_until(&server, || get(config.listen, "/livez", "") == Some(200));
    let connect = |_| TcpStream::connect(config.listen).unwrap();
    let idle = Vec::from_iter((0..port::MAX_CONNECTIONS + 10).map(connect));
    assert_eq!(get(config.listen, "/livez", ""), Some(200));
    // Those that gave way were closed before the probe was answered.
    idle[0].set_nonblocking(true).unwrap();
    assert_eq!((&idle[0]).read(&mut [0]).ok(), Some(0));

    let header = |size| format!("A: {}\r\n", "a".repeat(size));
    assert_eq!(get(config.listen, "/livez", &header(8_000)), Some(200));
    assert!(matches!(get(config.listen, "/livez", &header(40_000)), Some(431) | None));
    // The last idle one is closed when its time is over.
    assert_eq!(idle.last().unwrap().read(&mut [0]).ok(), Some(0));
}
