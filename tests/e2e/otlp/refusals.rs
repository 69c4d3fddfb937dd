//! What a Collector cannot be made to answer, or to show of a request.

use std::{fs, time::Duration};

use brokerguard::config::{Compression, Otlp, Protocol};
use brokerguard_lab::{Scratch, wait_until};
use tonic::Code;

use super::{
    fake::{Answer, Fake},
    rig::{PROTOCOLS, Rig},
};

#[test]
fn a_busy_server_gets_the_same_request_again_and_no_sooner_than_it_asked() {
    let pause = Duration::from_secs(2);
    let answers = [
        Answer::Throttle(429, Code::ResourceExhausted, pause),
        Answer::Refuse(503, Code::Unavailable),
    ];
    for protocol in PROTOCOLS {
        let fake = Fake::start(protocol, &answers);
        let mut rig = Rig::start(&fake.config);
        assert_eq!(rig.round(1.0).flush(), [("retries".into(), 2), ("sent".into(), 2)].into());
        assert_eq!(rig.exporter.problem(), None);

        let [first, second, third] = &fake.received()[..] else { panic!("not three requests") };
        assert!(second.at - first.at >= pause);
        assert!(first.body == second.body && second.body == third.body);
    }
}

#[test]
fn a_proxy_whose_collector_is_away_loses_nothing() {
    for protocol in PROTOCOLS {
        let fake = Fake::start(protocol, &[Answer::Page(502)]);
        let readings = Rig::start(&fake.config).round(1.0).flush();
        assert_eq!(readings, [("retries".into(), 1), ("sent".into(), 2)].into(), "{protocol:?}");
    }
}

#[test]
fn what_may_not_be_retried_is_counted_as_dropped_and_the_next_round_goes() {
    let folder = Scratch::new("otlp");
    let headers_file = Some(folder.write("headers", "Authorization: Bearer s3cret"));
    for protocol in PROTOCOLS {
        // gRPC has no code for size alone.
        let oversized = if protocol == Protocol::Http { "too-large" } else { "refused" };
        for (answer, reason, dropped, shown) in [
            (Answer::Refuse(413, Code::ResourceExhausted), oversized, 2, r"no\nluck"),
            (Answer::Refuse(400, Code::InvalidArgument), "refused", 2, "see its log"),
            (Answer::Refuse(500, Code::Internal), "refused", 2, "data is lost"),
            (Answer::Refuse(401, Code::Unauthenticated), "refused", 2, "otlp.headers_file"),
            (Answer::Accept(1), "partly-rejected", 1, "too old"),
            (Answer::Accept(99), "partly-rejected", 2, "too old"),
        ] {
            let fake = Fake::start(protocol, &[answer]);
            let mut rig =
                Rig::start(&Otlp { headers_file: headers_file.clone(), ..fake.config.clone() });
            rig.round(1.0);
            let readings = rig.round(1.0).flush();
            assert_eq!(readings, [(reason.into(), dropped), ("sent".into(), 4 - dropped)].into());
            assert_eq!(fake.received().len(), 2);
            let problem = rig.exporter.problem().unwrap();
            assert!(problem.contains(shown) && !problem.contains("s3cret"), "{problem}");
        }
    }
}

#[test]
fn a_server_that_hangs_holds_up_no_round_and_loses_nothing() {
    for protocol in PROTOCOLS {
        let fake = Fake::start(protocol, &[Answer::Never]);
        let mut rig =
            Rig::start(&Otlp { timeout: Some(Duration::from_secs(2)), ..fake.config.clone() });
        rig.round(1.0);
        wait_until("the first request", || fake.received().len(), |&count| count > 0);
        let mut readings = rig.round(1.0).flush();
        assert!(readings.remove("retries").is_some());
        assert_eq!(readings, [("sent".into(), 4)].into());
    }
}

#[test]
fn requests_are_compressed_and_bear_the_headers_that_the_file_last_held() {
    for (protocol, encoding) in PROTOCOLS.into_iter().zip(["content-encoding", "grpc-encoding"]) {
        let (fake, folder) = (Fake::start(protocol, &[]), Scratch::new("otlp"));
        let file = folder.write("headers", "Authorization: Bearer one");
        let mut rig = Rig::start(&Otlp {
            headers_file: Some(file.clone()),
            compression: Some(Compression::Gzip),
            ..fake.config.clone()
        });
        rig.round(1.0).flush();
        for (text, is_usable) in [("", false), ("Authorization: Bearer t%20wo", true)] {
            fs::write(&file, text).unwrap();
            rig.round(1.0).flush();
            assert_eq!(rig.exporter.problem().is_none(), is_usable);
        }

        let received = fake.received();
        let tokens: Vec<_> = received.iter().map(|each| &each.headers["authorization"]).collect();
        assert_eq!(tokens, ["Bearer one", "Bearer one", "Bearer t%20wo"]);
        let (headers, body) = (&received[0].headers, &received[0].body);
        assert!(headers["user-agent"].as_bytes().starts_with(b"brokerguard/"));
        assert!(headers[encoding] == "gzip" && body.starts_with(&[0x1f, 0x8b]));
    }
}
