use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    os::unix::net::UnixStream,
    sync::mpsc,
    thread,
    time::Instant,
};

use brokerguard::{
    config,
    kafka::{Client, PartitionId},
};
use brokerguard_jmx::{Outcome, Session};
use brokerguard_lab::*;
use serde_json::json;

use super::{CAP, assert_refuses, lone_agent, run_capped, start_capped, wait_for_warning};
use crate::{hot_reload::INPUT, sandbox::probe};

/// Attends to each connection in turn, and then waits for the other side to hang up.
fn serve(attend: impl Fn(&mut TcpStream) -> io::Result<()> + Send + 'static) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = attend(&mut stream).and_then(|()| io::copy(&mut stream, &mut io::sink()));
        }
    });
    address
}

/// Ends only when the other side hangs up.
fn flood(stream: &mut impl Write, head: &[u8], repeated: &[u8]) -> io::Result<()> {
    let block = repeated.repeat((1 << 16) / repeated.len() + 1);
    stream.write_all(head)?;
    loop {
        stream.write_all(&block)?;
    }
}

#[test]
fn a_jmx_reply_that_never_ends_is_refused() {
    let list = b"\x73\x72\0\x01L\0\0\0\0\0\0\0\0\x03\0\0\x78\x70".to_vec();
    let long_text = [&b"\x74\xff\xff"[..], &[b'a'; 0xffff]].concat();
    for (repeated, words) in [
        (long_text, "larger than 32 MiB"),
        (b"\x74\0\0".to_vec(), "more than 1,048,576 items"),
        (list.clone(), "deeper than 48 levels"),
    ] {
        let greeting = b"\x4e\0\0\0\0\0\0";
        let head = [&greeting[..], b"\x51\xac\xed\0\x05\x77\x0f\x01", &[0; 14], &list].concat();
        let address = serve(move |stream| flood(stream, &head, &repeated));
        let agent = Agent::stopped(&JmxPort { address, setup: JmxSetup::open() }.toml());
        start_capped(&agent);
        wait_until(
            words,
            || agent.status().broker.error.unwrap_or_default(),
            |it| it.contains(words),
        );
    }
}

#[test]
fn jmx_values_that_are_each_within_the_limit_cannot_pile_up() {
    let jvm = StandIn::start(JmxSetup::open());
    jvm.set("lab:type=Large", &[("Value", Attribute::Text(&"a".repeat(1 << 20)))]);
    let read = brokerguard_jmx::Read::new(&"lab:type=Large".parse().unwrap(), &["Value"]);
    let mut session = Session::connect(&jvm.jmx.options()).unwrap();
    let outcomes = session.read(&[&read; 100], Instant::now() + PATIENCE).unwrap();
    assert_eq!(outcomes.len(), 64);
    assert!(matches!(&outcomes[63], Outcome::Undecodable(why) if why.contains("more than 64 MiB")));
}

#[test]
fn a_kafka_reply_that_is_too_large_or_would_decode_too_large_is_refused() {
    // ApiVersions. An unknown tag makes each entry of nine bytes take over 400.
    let offering = |count: u32, entry: &[u8]| {
        let length = [0, 7, 14].map(|shift| ((count + 1) >> shift) as u8 & 0x7f);
        let length = [length[0] | 0x80, length[1] | 0x80, length[2]];
        let body = [&[0; 6][..], &length, &entry.repeat(count as usize), &[0; 5]].concat();
        [&(body.len() as u32).to_be_bytes()[..], &body].concat()
    };
    for (reply, words) in [
        (offering(1_000_000, &[0, 3, 0, 0, 0, 12, 1, 9, 0]), "limit of 2,097,152 fields"),
        (offering(2_000_000, &[0, 3, 0, 0, 0, 12, 0]), "longer than the limit"),
        // It is how an answer in TLS or HTTP reads too, so that is what the agent suspects.
        (i32::MAX.to_be_bytes().into(), "does not answer in plaintext Kafka"),
    ] {
        let address = serve(move |stream| stream.write_all(&reply));
        let agent = lone_agent(&format!("kafka.bootstrap = '{address}'"));
        assert_refuses(&agent, &["actions", "pause"], words);
    }
}

#[test]
fn a_lease_record_cannot_multiply_itself() {
    let cluster = Cluster::shared(KAFKA_4_1);
    let (address, topic) = (cluster.node(1).address(), "limits-leases");
    let agent = lone_agent(&format!("kafka.bootstrap = '{address}'\nremedy.topic = '{topic}'"));
    for verb in ["pause", "resume"] {
        let (code, text) = run_capped(&agent, &["actions", verb]);
        assert_eq!(code, 0, "{text}");
    }

    let targets = Vec::from_iter((0..2_000).map(|id| json!({"type": "fetch-limit", "broker": id})));
    let bar = json!({"length": {"secs": u64::MAX, "nanos": 0}, "why": "w".repeat(500_000)});
    let bootstrap = (address.ip().to_string(), address.port());
    let client = Client::new(&config::Kafka { bootstrap, ..Default::default() });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    for deed in [
        json!({"release": {"targets": targets, "bar": bar, "forget": false}}),
        json!({"pause": {"by": "the last record"}}),
    ] {
        let record = json!({"format": 1, "agent": "stranger", "deed": deed}).to_string();
        runtime.block_on(client.append(&PartitionId::new(topic, 0), record.as_bytes())).unwrap();
    }
    let (code, text) = run_capped(&agent, &["actions", "pause"]);
    assert!(code == 0 && text.contains("the last record"), "{text}");
}

/// Says when the agent has hung up on its answer.
fn endless_http(status: u16) -> (SocketAddr, mpsc::Receiver<()>) {
    let (hung_up, hang_ups) = mpsc::channel();
    let address = serve(move |stream| {
        BufReader::new(&*stream).read_line(&mut String::new())?;
        let _ = flood(stream, format!("HTTP/1.1 {status} -\r\n\r\n").as_bytes(), b"no end ");
        hung_up.send(()).map_err(io::Error::other)
    });
    (address, hang_ups)
}

#[test]
fn an_http_answer_that_never_ends_is_cut_off() {
    let (collector, hang_ups) = endless_http(400);
    let agent = lone_agent(&format!(
        "otlp = {{ endpoint = 'http://{collector}', protocol = 'http/protobuf', timeout = '1m' }}"
    ));
    start_capped(&agent);
    wait_for_warning(&agent, "400 Bad Request (no end no end");
    hang_ups.recv_timeout(PATIENCE).unwrap();

    let (webhook, hang_ups) = endless_http(200);
    let agent = lone_agent(&format!("route = [{{ webhook_url = 'http://{webhook}/' }}]"));
    let (code, text) = run_capped(&agent, &["alerts", "test"]);
    assert!(code == 0 && text.starts_with("sent"), "{text}");
    hang_ups.recv_timeout(PATIENCE).unwrap();
}

#[test]
fn a_grpc_answer_that_announces_too_much_is_refused() {
    async fn attend(stream: TcpStream) -> Result<(), Box<dyn std::error::Error>> {
        stream.set_nonblocking(true)?;
        let mut connection =
            h2::server::handshake(tokio::net::TcpStream::from_std(stream)?).await?;
        let mut open = Vec::new();
        while let Some(Ok((request, mut respond))) = connection.accept().await {
            let mut answer = respond.send_response(http::Response::new(()), false)?;
            answer.send_data([&[0][..], &(2 * CAP as u32).to_be_bytes()].concat().into(), false)?;
            open.push((request, answer));
        }
        Ok(())
    }
    let collector = serve(|stream| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let _ = runtime.block_on(attend(stream.try_clone()?));
        Ok(())
    });
    let agent = lone_agent(&format!(
        "otlp = {{ endpoint = 'http://{collector}', protocol = 'grpc', events = false }}"
    ));
    start_capped(&agent);
    wait_for_warning(&agent, "the limit is: 4194304 bytes");
}

#[test]
fn a_request_on_the_control_socket_that_never_ends_is_refused() {
    let agent = lone_agent("");
    start_capped(&agent);
    let mut stream = UnixStream::connect(agent.socket()).unwrap();
    flood(&mut stream, br#"{"command":"metrics","glob":""#, b"*").unwrap_err();
    // What the agent left unread makes the end a reset.
    let mut answer = Vec::new();
    let _ = stream.read_to_end(&mut answer);
    assert!(String::from_utf8(answer).unwrap().contains("over 4096 bytes"));
    agent.wait_for_rounds(1);
}

#[test]
fn of_a_hook_s_output_only_the_end_is_kept() {
    let script =
        format!("head -c {} /dev/zero | tr '\\0' a >&2; echo last words >&2; exit 1", CAP + 1);
    let agent = lone_agent(&format!(
        "{INPUT}\n[remedy.hook.0]\ncommand = ['/bin/sh', '-c', {script:?}]\ntimeout = '5m'\n\
         [policy.probe]\nmode = 'enforce'\nallow = ['run-hook']\nsettings = {{ do = 'wishes', n = 1 }}"
    ));
    agent.install_plugin("probe.wasm", &probe("probe", "one"));
    start_capped(&agent);
    agent.process().wait_for_log("aaalast words");
    assert!(!agent.log().contains(&"a".repeat(500)));
}
