//! An input is names, one on each line. Each is tried as a pattern on all of them.

use std::collections::BTreeSet;

use crate::{
    ObjectName, Value,
    wire::{Reply, call::Call, samples::framed},
};

pub fn seeds() -> Vec<Vec<u8>> {
    let kafka = "kafka.log:type=Log,topic=orders.eu\nkafka.*:topic=orders*,type=L?g\n*:*";
    let quoted = concat!(r#"d:id="a,b=\"c\"\\\n\*",t=é😀"#, "\nd:id=\"*\",*");
    vec![kafka.into(), quoted.into()]
}

pub fn check(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let names: BTreeSet<ObjectName> = text.lines().take(4).flat_map(str::parse).collect();
    for name in &names {
        assert_eq!(name.as_str().parse().as_ref(), Ok(name));
        assert_eq!(sent_and_read_back(name), Value::Text(name.as_str().into()));
        assert!(name.matches(name), "{name}");
        let matching = names.iter().filter(|other| name.matches(other));
        assert!(name.select(&names).eq(matching), "{name} in {names:?}");
        let _ = name.property("id");
    }
    !names.is_empty()
}

fn sent_and_read_back(name: &ObjectName) -> Value {
    const BEFORE_ARGUMENTS: usize = 41;
    let mut call = Vec::new();
    Call::query_names(name).write(&[0; 22], &mut call);
    let reply = Reply::read(&mut &framed(1, &call[BEFORE_ARGUMENTS..])[..]);
    reply.unwrap().unwrap().value().unwrap()
}
