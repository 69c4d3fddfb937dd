//! Every call that this client can make. None of them changes an MBean.

use std::time::Duration;

use super::ObjectId;
use crate::ObjectName;

pub(crate) const HELLO: &[u8] = b"JRMI\x00\x02\x4b";
/// The second half of the greeting: our own host and port, which the server ignores.
pub(crate) const NO_ENDPOINT: &[u8] = &[0; 6];
pub(crate) const REGISTRY: ObjectId = [0; 22];

const NULL: u8 = 0x70;

/// A call without its target, so that it can be built once and sent in any session.
#[derive(Clone)]
pub(crate) struct Call {
    /// The operation, the method's hash, and any leading primitive arguments.
    header: Vec<u8>,
    arguments: Vec<u8>,
}

impl Call {
    pub(crate) fn lookup_connector() -> Self {
        Self::new(2, 0x4415_4DC9_D4E6_3BDF).string("jmxrmi")
    }

    pub(crate) fn new_client(login: Option<[&str; 2]>) -> Self {
        let call = Self::method(0xF0E0_74EA_AD0C_AEA8);
        match login {
            Some(user_and_password) => call.strings(&user_and_password),
            None => call.null(),
        }
    }

    pub(crate) fn get_connection_id() -> Self {
        Self::method(0xFF0E_BEC7_7DC6_5363)
    }

    pub(crate) fn get_attribute(bean: &ObjectName, attribute: &str) -> Self {
        Self::method(0xF0E0_500A_394D_7215).name(bean.as_str()).string(attribute).null()
    }

    pub(crate) fn get_attributes(bean: &ObjectName, attributes: &[&str]) -> Self {
        Self::method(0x5739_D96A_8B23_5C47).name(bean.as_str()).strings(attributes).null()
    }

    pub(crate) fn query_names(pattern: &ObjectName) -> Self {
        Self::method(0x7F04_73AC_B736_77DA).name(pattern.as_str()).null().null()
    }

    pub(crate) fn subscribe_to_registrations() -> Self {
        Self::method(0xB625_8D6E_656D_6EEF)
            .array("[Ljavax.management.ObjectName;", 0x1183_8F54_3538_C9EE, 1)
            .name("JMImplementation:type=MBeanServerDelegate")
            .array("[Ljava.rmi.MarshalledObject;", 0x9E68_3287_739F_6BFE, 1)
            .null()
            .null()
    }

    /// Sequence -1 asks for the current position. It waits only while there is none to fetch.
    pub(crate) fn fetch_notifications(sequence: i64, at_most: i32, wait: Duration) -> Self {
        let mut call = Self::method(0xBA17_1F3D_C87C_75E2);
        call.header.extend(sequence.to_be_bytes());
        call.header.extend(at_most.to_be_bytes());
        call.header.extend((wait.as_millis() as i64).to_be_bytes());
        call
    }

    pub(crate) fn close() -> Self {
        Self::method(0xBE2E_5BC7_809D_0DCC)
    }

    pub(crate) fn write(&self, target: &ObjectId, out: &mut Vec<u8>) {
        out.extend(b"\x50\xac\xed\x00\x05\x77");
        out.push((target.len() + self.header.len()) as u8);
        out.extend(target);
        out.extend(&self.header);
        out.extend(&self.arguments);
    }

    /// `hash` is the first eight bytes, little-endian, of the SHA-1 of the method's signature.
    fn method(hash: u64) -> Self {
        Self::new(-1, hash)
    }

    fn new(operation: i32, hash: u64) -> Self {
        let header = [&operation.to_be_bytes()[..], &hash.to_be_bytes()].concat();
        Self { header, arguments: Vec::new() }
    }

    fn bytes(mut self, bytes: &[u8]) -> Self {
        self.arguments.extend(bytes);
        self
    }

    fn null(self) -> Self {
        self.bytes(&[NULL])
    }

    fn string(self, text: &str) -> Self {
        let encoded = simd_cesu8::mutf8::encode(text);
        match u16::try_from(encoded.len()) {
            Ok(length) => self.bytes(&[0x74]).bytes(&length.to_be_bytes()),
            Err(_) => self.bytes(&[0x7C]).bytes(&(encoded.len() as u64).to_be_bytes()),
        }
        .bytes(&encoded)
    }

    fn strings(self, texts: &[&str]) -> Self {
        let array = self.array("[Ljava.lang.String;", 0xADD2_56E7_E91D_7B47, texts.len());
        texts.iter().fold(array, |call, text| call.string(text))
    }

    fn name(self, name: &str) -> Self {
        self.bytes(&[0x73])
            .class("javax.management.ObjectName", 0x0F03_A71B_EB6D_15CF, 3)
            .string(name)
            .bytes(&[0x78])
    }

    fn array(self, class: &str, serial: u64, length: usize) -> Self {
        self.bytes(&[0x75]).class(class, serial, 2).bytes(&(length as u32).to_be_bytes())
    }

    /// A class with no fields and no superclass. The first null is RMI's mandatory codebase.
    fn class(self, name: &str, serial: u64, flags: u8) -> Self {
        self.bytes(&[0x72])
            .bytes(&(name.len() as u16).to_be_bytes())
            .bytes(name.as_bytes())
            .bytes(&serial.to_be_bytes())
            .bytes(&[flags, 0, 0, NULL, 0x78, NULL])
    }
}
