//! Values, and beans that come, go and block.

use std::time::{Duration, Instant};

use brokerguard_jmx::{Change, Directory, Failure, Options, Outcome, Read, Session, Value};
use brokerguard_lab::{Attribute, JmxSetup, PATIENCE, StandIn, wait_for};

use super::{GUARDED, connect, name, read, value};

fn read_all(session: &mut Session, beans: &[&str]) -> Vec<Outcome> {
    let reads: Vec<_> = beans.iter().map(|bean| Read::new(&name(bean), &["Value"])).collect();
    session.read(&reads.iter().collect::<Vec<_>>(), Instant::now() + PATIENCE).unwrap()
}

fn is_number(outcome: &Outcome, number: i64) -> bool {
    matches!(outcome, Outcome::Values(values) if values[..] == [Some(Value::Integer(number))])
}

#[test]
fn every_kind_of_value_arrives_unchanged() {
    let bean = "values:type=Kinds";
    let long_text = "x".repeat(70_000);
    let usage = [("used".into(), Value::Integer(7)), ("max".into(), Value::Integer(-1))];
    let mut session = connect(&GUARDED);
    for (set, expected) in [
        (Attribute::Int(-1), Value::Integer(-1)),
        (Attribute::Long(i64::MAX), Value::Integer(i64::MAX)),
        (Attribute::Double(0.1), Value::Float(0.1)),
        (Attribute::Double(f64::NEG_INFINITY), Value::Float(f64::NEG_INFINITY)),
        (Attribute::Bool(true), Value::Bool(true)),
        (Attribute::Null, Value::Null),
        (Attribute::Text("é\0🦀\t\\n\n"), Value::Text("é\0🦀\t\\n\n".into())),
        (Attribute::Text(&long_text), Value::Text(long_text.as_str().into())),
        (Attribute::Composite(&[("used", 7), ("max", -1)]), Value::Composite(usage.into())),
    ] {
        GUARDED.set(bean, &[("Value", set)]);
        assert_eq!(value(&mut session, bean, "Value"), expected);
    }
    GUARDED.set(bean, &[("Value", Attribute::Double(f64::NAN))]);
    assert!(value(&mut session, bean, "Value").as_number().unwrap().is_nan());
}

#[test]
fn a_fault_costs_only_its_own_attribute() {
    let bean = "values:type=Mixed";
    GUARDED.set(
        bean,
        &[("Good", Attribute::Long(1)), ("Bad", Attribute::Throws), ("Null", Attribute::Null)],
    );
    let mut session = connect(&GUARDED);

    let outcome = read(&mut session, bean, &["Bad", "Missing", "Null", "Good"]);
    let expected = [None, None, Some(Value::Null), Some(Value::Integer(1))];
    assert!(matches!(&outcome, Outcome::Values(values) if values[..] == expected), "{outcome:?}");

    let outcome = read(&mut session, bean, &["Bad"]);
    assert!(
        matches!(&outcome, Outcome::Threw(thrown) if thrown.message == "this getter throws"),
        "{outcome:?}"
    );
    for attributes in [&["Good"][..], &["Good", "Bad"]] {
        assert!(matches!(read(&mut session, "values:type=Absent", attributes), Outcome::Gone));
    }
    assert_eq!(value(&mut session, bean, "Good"), Value::Integer(1));
}

#[test]
fn an_undecodable_value_ends_the_batch_but_not_the_session() {
    let good = "undecodable:type=Good";
    let bad = "undecodable:type=Bad";
    GUARDED.set(good, &[("Value", Attribute::Long(1))]);
    let mut session = connect(&GUARDED);
    for attribute in [Attribute::Unserializable, Attribute::Externalizable] {
        GUARDED.set(bad, &[("Value", attribute)]);
        for following in [0, 1, 500] {
            let outcomes =
                read_all(&mut session, &[vec![good, bad], vec![good; following]].concat());
            assert!(
                matches!(&outcomes[..], [first, Outcome::Undecodable(_)] if is_number(first, 1)),
                "{outcomes:?}"
            );
            assert_eq!(value(&mut session, good, "Value"), Value::Integer(1));
        }
    }
}

#[test]
fn the_jvms_own_composite_and_tabular_values_are_read() {
    let mut session = connect(&GUARDED);
    let pools = session.query(&name("java.lang:type=MemoryPool,*")).unwrap();
    assert!(pools.len() >= 3, "{pools:?}");
    for pool in pools {
        let usage = value(&mut session, pool.as_str(), "Usage");
        let bytes = |member| usage.member(member).and_then(Value::as_number).unwrap();
        assert!(0.0 < bytes("committed") && bytes("used") <= bytes("committed"), "{usage:?}");
    }
    let Value::List(rows) = value(&mut session, "java.lang:type=Runtime", "SystemProperties")
    else {
        panic!("tabular data is a list");
    };
    let cell = |row: &Value, column| row.member(column).and_then(Value::as_text).map(str::to_owned);
    let row = rows.iter().find(|row| cell(row, "key").unwrap() == "java.rmi.server.hostname");
    assert_eq!(cell(row.unwrap(), "value").unwrap(), "127.0.0.1");
}

#[test]
fn odd_names_are_listed_matched_and_read_as_the_jvm_has_them() {
    let mut session = connect(&GUARDED);
    let mut directory = Directory::open(&mut session, vec![name("names:type=T,topic=*")]).unwrap();
    let topics = ["orders.eu.v1", "orders_eu_v1", "é🦀 x", r#""a,b=\"c\"\*""#];
    for (number, topic) in (0..).zip(topics) {
        let bean = format!("names:type=T,topic={topic}");
        GUARDED.set(&bean, &[("Value", Attribute::Long(number))]);
        assert_eq!(directory.refresh(&mut session).unwrap(), [Change::Registered(name(&bean))]);
        assert_eq!(value(&mut session, &bean, "Value"), Value::Integer(number));
    }
    let listed = session.query(&name("names:*")).unwrap();
    assert_eq!(directory.beans(), &listed.into_iter().collect());
}

#[test]
fn a_directory_follows_registrations_also_past_the_jvms_buffer() {
    let jvm = StandIn::start(JmxSetup::default());
    let [early, late] = ["d:type=T,id=early", "d:type=T,id=late"];
    jvm.set(early, &[]);
    let mut session = connect(&jvm);
    let mut directory = Directory::open(&mut session, vec![name("d:type=T,*")]).unwrap();
    assert_eq!(directory.beans(), &[name(early)].into());
    assert_eq!(directory.refresh(&mut session).unwrap(), []);

    jvm.set("d:type=Other", &[]);
    jvm.set(late, &[]);
    jvm.unregister(early);
    jvm.set(early, &[]);
    assert_eq!(
        directory.refresh(&mut session).unwrap(),
        [
            Change::Registered(name(late)),
            Change::Unregistered(name(early)),
            Change::Registered(name(early))
        ]
    );

    // The buffer holds 1,000, so the news of this one is lost.
    jvm.unregister(late);
    jvm.set_many(1_500, "d:type=T,id={}", &[]);
    let changes = directory.refresh(&mut session).unwrap();
    assert_eq!((changes.len(), &changes[0]), (1_501, &Change::Unregistered(name(late))));
    assert_eq!(directory.beans().len(), 1_501);
    assert_eq!(directory.refresh(&mut session).unwrap(), []);

    directory.follow(&mut session, vec![name("d:type=Other")]).unwrap();
    jvm.unregister(early);
    jvm.unregister("d:type=Other");
    assert_eq!(
        directory.refresh(&mut session).unwrap(),
        [Change::Unregistered(name("d:type=Other"))]
    );
}

#[test]
fn fifty_thousand_beans_are_listed_and_each_reply_meets_its_request() {
    let jvm = StandIn::start(JmxSetup::default());
    let bean = |partition| format!("kafka.log:type=Log,name=Size,topic=big,partition={partition}");
    jvm.set_many(50_000, &bean("{}".to_owned()), &[("Value", Attribute::Long(0))]);
    let marked = [127, 128, 49_999];
    for partition in marked {
        jvm.set(&bean(partition.to_string()), &[("Value", Attribute::Long(partition))]);
    }
    let mut session = connect(&jvm);
    assert_eq!(session.query(&name("kafka.log:*")).unwrap().len(), 50_000);

    let beans: Vec<_> = (0..50_000).map(|partition| bean(partition.to_string())).collect();
    let outcomes = read_all(&mut session, &beans.iter().map(String::as_str).collect::<Vec<_>>());
    assert_eq!(outcomes.len(), 50_000);
    for (partition, outcome) in (0..).zip(&outcomes) {
        let expected = if marked.contains(&partition) { partition } else { 0 };
        assert!(is_number(outcome, expected), "{partition}: {outcome:?}");
    }
}

/// Long enough for a healthy reply on a busy machine; the test waits it out.
fn with_short_timeout(jvm: &StandIn) -> Session {
    let options = Options { timeout: Duration::from_secs(5), ..jvm.jmx.options() };
    wait_for("a session", || Session::connect(&options))
}

#[test]
fn a_blocking_getter_is_blamed_and_the_other_beans_still_answer() {
    let jvm = StandIn::start(JmxSetup::default());
    let good = "d:type=Good";
    let stuck = "d:type=Stuck";
    jvm.set(good, &[("Value", Attribute::Long(1))]);
    jvm.set(stuck, &[("Value", Attribute::Blocks)]);
    let mut session = with_short_timeout(&jvm);

    let outcomes = read_all(&mut session, &[good, stuck, good]);
    let [first, Outcome::Stalled(stall)] = &outcomes[..] else { panic!("{outcomes:?}") };
    assert!(is_number(first, 1));
    assert_eq!(value(&mut session, good, "Value"), Value::Integer(1));
    assert_eq!((stall.persists(), jvm.blocked()), (true, 1));

    jvm.release();
    wait_for("the stall to end", || !stall.persists());
}

#[test]
fn a_frozen_jvm_is_not_blamed_on_a_bean() {
    let jvm = StandIn::start(JmxSetup::default());
    let mut session = with_short_timeout(&jvm);
    jvm.process().freeze();
    let pid = Read::new(&name("java.lang:type=Runtime"), &["Pid"]);
    let error = session.read(&[&pid], Instant::now() + PATIENCE).unwrap_err();
    assert!(matches!(error.failure, Failure::TimedOut), "{error}");
}

#[test]
fn a_deadline_ends_a_read_before_its_timeout_and_keeps_the_socket() {
    let jvm = StandIn::start(JmxSetup::default());
    jvm.set("d:type=Stuck", &[("Value", Attribute::Blocks)]);
    let mut session = connect(&jvm);
    session.set_deadline(Instant::now() + Duration::from_secs(2));
    let outcome = read(&mut session, "d:type=Stuck", &["Value"]);
    let Outcome::Late(stall) = outcome else { panic!("{outcome:?}") };
    wait_for("the getter to block", || jvm.blocked() == 1);
    assert!(stall.persists());
    jvm.release();
    wait_for("the stall to end", || !stall.persists());
}
