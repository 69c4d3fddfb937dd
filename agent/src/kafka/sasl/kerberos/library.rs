//! The calls into MIT Kerberos. It is loaded at the first of them, so a host that does not use
//! Kerberos needs no library.
//!
//! Tickets come through libkrb5, because GSSAPI can take its `krb5.conf` only from the process's
//! environment. GSSAPI then finds them in a cache in memory. Every call here may block.

#![expect(unsafe_code)]

use std::{
    ffi::{CStr, CString, c_char, c_long, c_void},
    mem,
    net::{IpAddr, SocketAddr},
    os::unix::ffi::OsStrExt,
    path::Path,
    ptr::{null, null_mut},
    slice,
    sync::OnceLock,
};

use socket2::SockAddr;

use super::KerberosError;

const CONTINUE_NEEDED: u32 = 1;
/// Mutual authentication, detection of tokens that are out of order, and integrity.
const FLAGS: u32 = 2 | 8 | 32;
/// 1.2.840.113554.1.2.2, and the same with .1 after it.
const MECHANISM: &[u8] = b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02";
const PRINCIPAL_NAME: &[u8] = b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02\x01";

type Handle = *mut c_void;
type Text = *const c_char;

/// An error code of Kerberos, and the library's words for it.
pub(super) struct Failure {
    pub code: i32,
    pub text: String,
}

/// In seconds since 1970, by the KDC's clock.
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct Times {
    pub logged_in: u32,
    _start: u32,
    pub end: u32,
    _renewable_until: u32,
}

/// `krb5_creds`
#[repr(C)]
struct Credentials {
    _magic: i32,
    client: Handle,
    server: Handle,
    _key_header: [u32; 3],
    _key: Handle,
    times: Times,
    _flags: [u32; 2],
    _addresses: Handle,
    _ticket_header: [u32; 2],
    _ticket: Handle,
    _second_ticket_header: [u32; 2],
    _second_ticket: Handle,
    _authorization: Handle,
}

/// `gss_buffer_desc`
#[repr(C)]
struct Buffer(usize, *const u8);

/// `gss_OID_desc`
#[repr(C)]
struct Oid(u32, *const u8);

/// `gss_key_value_set_desc`
#[repr(C)]
struct Store(u32, *const [Text; 2]);

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub(super) struct Library {
            $($name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        /// The library stays loaded, so its functions stay valid.
        fn open() -> Option<Library> {
            // SAFETY: each name ends in a zero byte, and each type is that of the library's headers.
            unsafe {
                let library = libc::dlopen(c"libgssapi_krb5.so.2".as_ptr(), libc::RTLD_NOW);
                if library.is_null() {
                    return None;
                }
                Some(Library {
                    $($name: mem::transmute::<Handle, Option<unsafe extern "C" fn($($argument),*) $(-> $result)?>>(
                        libc::dlsym(library, concat!(stringify!($name), "\0").as_ptr().cast()),
                    )?,)*
                })
            }
        }
    };
}

functions! {
    profile_init_path(Text, *mut Handle) -> c_long;
    profile_get_string(Handle, Text, Text, Text, Text, *mut Text) -> c_long;
    profile_release_string(Text);
    profile_release(Handle);
    krb5_init_context_profile(Handle, i32, *mut Handle) -> i32;
    krb5_free_context(Handle);
    krb5_get_error_message(Handle, i32) -> Text;
    krb5_free_error_message(Handle, Text);
    krb5_parse_name(Handle, Text, *mut Handle) -> i32;
    krb5_free_principal(Handle, Handle);
    krb5_kt_resolve(Handle, Text, *mut Handle) -> i32;
    krb5_kt_close(Handle, Handle) -> i32;
    krb5_get_init_creds_keytab(Handle, *mut Credentials, Handle, Handle, i32, Text, Handle) -> i32;
    krb5_get_credentials(Handle, i32, Handle, *const Credentials, *mut *mut Credentials) -> i32;
    krb5_free_cred_contents(Handle, *mut Credentials);
    krb5_free_creds(Handle, *mut Credentials);
    krb5_cc_new_unique(Handle, Text, Text, *mut Handle) -> i32;
    krb5_cc_initialize(Handle, Handle, Handle) -> i32;
    krb5_cc_store_cred(Handle, Handle, *mut Credentials) -> i32;
    krb5_cc_get_name(Handle, Handle) -> Text;
    krb5_cc_destroy(Handle, Handle) -> i32;
    gss_acquire_cred_from(*mut u32, Handle, u32, Handle, i32, *const Store, *mut Handle, Handle, Handle) -> u32;
    gss_import_name(*mut u32, *const Buffer, *const Oid, *mut Handle) -> u32;
    gss_init_sec_context(*mut u32, Handle, *mut Handle, Handle, *const Oid, u32, u32, Handle, *const Buffer, Handle, *mut Buffer, Handle, Handle) -> u32;
    gss_unwrap(*mut u32, Handle, *const Buffer, *mut Buffer, Handle, Handle) -> u32;
    gss_wrap(*mut u32, Handle, i32, u32, *const Buffer, Handle, *mut Buffer) -> u32;
    gss_display_status(*mut u32, u32, i32, Handle, *mut u32, *mut Buffer) -> u32;
    gss_release_buffer(*mut u32, *mut Buffer) -> u32;
    gss_release_name(*mut u32, *mut Handle) -> u32;
    gss_release_cred(*mut u32, *mut Handle) -> u32;
    gss_delete_sec_context(*mut u32, *mut Handle, Handle) -> u32;
}

/// A failure is not remembered, so the library can be installed while the agent runs.
pub(super) fn load() -> Result<&'static Library, KerberosError> {
    static LOADED: OnceLock<Library> = OnceLock::new();
    if let Some(library) = LOADED.get() {
        return Ok(library);
    }
    let library = open().ok_or(KerberosError::NoLibrary)?;
    Ok(LOADED.get_or_init(|| library))
}

/// One reading of `krb5.conf`, one login, and the cache of its tickets.
pub(super) struct Session {
    library: &'static Library,
    profile: Handle,
    context: Handle,
    cache: Handle,
    login: Credentials,
}

// SAFETY: the library allows any thread to use a handle, if only one does at a time.
unsafe impl Send for Session {}

impl Session {
    /// `files` has colons between several paths.
    pub(super) fn new(library: &'static Library, files: &Path) -> Result<Self, Failure> {
        let files = c_string(files.as_os_str().as_bytes());
        // SAFETY: zeros are empty credentials. Each call gets live handles and places for its results.
        unsafe {
            let (profile, context, cache) = (null_mut(), null_mut(), null_mut());
            let mut it = Self { library, profile, context, cache, login: mem::zeroed() };
            let code = (library.profile_init_path)(files.as_ptr(), &mut it.profile);
            it.check(code as i32)?;
            let code = (library.krb5_init_context_profile)(it.profile, 0, &mut it.context);
            it.check(code)?;
            let kind = c"MEMORY".as_ptr();
            let code = (library.krb5_cc_new_unique)(it.context, kind, null(), &mut it.cache);
            it.check(code).map(|()| it)
        }
    }

    /// A value of `krb5.conf`.
    pub(super) fn setting(&self, section: &str, key: &str) -> Option<String> {
        let (section, key, mut value) = (c_string(section), c_string(key), null());
        // SAFETY: the strings outlive the call, and its result is freed after it is copied.
        unsafe {
            let get = self.library.profile_get_string;
            get(self.profile, section.as_ptr(), key.as_ptr(), null(), null(), &mut value);
            let text = copy(value)?;
            (self.library.profile_release_string)(value);
            Some(text)
        }
    }

    /// Call it once.
    pub(super) fn log_in(&mut self, principal: &str, keytab: &Path) -> Result<Times, Failure> {
        let (library, context) = (self.library, self.context);
        let name = c_string([b"FILE:", keytab.as_os_str().as_bytes()].concat());
        let client = self.parse(principal)?;
        let mut keytab = null_mut();
        // SAFETY: the keytab and the client are used only until they are freed here.
        unsafe {
            let mut code = (library.krb5_kt_resolve)(context, name.as_ptr(), &mut keytab);
            if code == 0 {
                let log_in = library.krb5_get_init_creds_keytab;
                code = log_in(context, &mut self.login, client, keytab, 0, null(), null_mut());
                (library.krb5_kt_close)(context, keytab);
            }
            (library.krb5_free_principal)(context, client);
            self.check(code)?;
            self.check((library.krb5_cc_initialize)(context, self.cache, self.login.client))?;
            let code = (library.krb5_cc_store_cred)(context, self.cache, &mut self.login);
            self.check(code).map(|()| self.login.times)
        }
    }

    /// Puts a ticket for `service` in the cache.
    pub(super) fn request(&mut self, service: &str) -> Result<Times, Failure> {
        assert!(!self.login.client.is_null(), "a ticket needs a login");
        let (library, context) = (self.library, self.context);
        let (server, mut ticket) = (self.parse(service)?, null_mut());
        // SAFETY: `wanted` only borrows its principals, and `ticket` is read only after a success.
        unsafe {
            let wanted = Credentials { client: self.login.client, server, ..mem::zeroed() };
            let code = (library.krb5_get_credentials)(context, 0, self.cache, &wanted, &mut ticket);
            (library.krb5_free_principal)(context, server);
            self.check(code)?;
            let times = (*ticket).times;
            (library.krb5_free_creds)(context, ticket);
            Ok(times)
        }
    }

    /// It names the cache for as long as this session lives.
    pub(super) fn cache_name(&self) -> String {
        // SAFETY: the name belongs to the cache, and is copied at once.
        let name = unsafe { copy((self.library.krb5_cc_get_name)(self.context, self.cache)) };
        format!("MEMORY:{}", name.unwrap_or_default())
    }

    fn parse(&self, principal: &str) -> Result<Handle, Failure> {
        let (text, mut parsed) = (c_string(principal), null_mut());
        // SAFETY: the string outlives the call.
        let code =
            unsafe { (self.library.krb5_parse_name)(self.context, text.as_ptr(), &mut parsed) };
        self.check(code).map(|()| parsed)
    }

    fn check(&self, code: i32) -> Result<(), Failure> {
        if code == 0 {
            return Ok(());
        }
        // SAFETY: both calls allow a null context, and the message is freed after it is copied.
        unsafe {
            let message = (self.library.krb5_get_error_message)(self.context, code);
            let text = copy(message).unwrap_or_default();
            (self.library.krb5_free_error_message)(self.context, message);
            Err(Failure { code, text })
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // SAFETY: each handle is freed once, and the context last. The last two calls allow null.
        unsafe {
            if !self.cache.is_null() {
                (self.library.krb5_free_cred_contents)(self.context, &mut self.login);
                (self.library.krb5_cc_destroy)(self.context, self.cache);
            }
            (self.library.krb5_free_context)(self.context);
            (self.library.profile_release)(self.profile);
        }
    }
}

/// The GSSAPI side of one login to one broker.
pub(super) struct Exchange {
    library: &'static Library,
    credentials: Handle,
    service: Handle,
    context: Handle,
    pub is_established: bool,
}

// SAFETY: the library allows any thread to use a handle, if only one does at a time.
unsafe impl Send for Exchange {}

impl Exchange {
    /// `cache` must hold a ticket for `service`.
    pub(super) fn new(
        library: &'static Library,
        cache: &str,
        service: &str,
    ) -> Result<Self, String> {
        const INITIATE: i32 = 1;
        let none = null_mut();
        let mut it = Self {
            library,
            credentials: none,
            service: none,
            context: none,
            is_established: false,
        };
        let (cache, mut minor) = (c_string(cache), 0);
        let entry = [c"ccache".as_ptr(), cache.as_ptr()];
        let kind = Oid(PRINCIPAL_NAME.len() as u32, PRINCIPAL_NAME.as_ptr());
        // SAFETY: every pointer outlives its call, and the library copies what it keeps.
        unsafe {
            let (acquire, store) = (library.gss_acquire_cred_from, Store(1, &entry));
            let found = &mut it.credentials;
            let major = acquire(&mut minor, none, 0, none, INITIATE, &store, found, none, none);
            it.check(major, minor)?;
            let name = Buffer(service.len(), service.as_ptr());
            let major = (library.gss_import_name)(&mut minor, &name, &kind, &mut it.service);
            it.check(major, minor).map(|()| it)
        }
    }

    /// Takes the broker's token, which is empty at first, and returns the next one to send.
    pub(super) fn step(&mut self, token: &[u8]) -> Result<Vec<u8>, String> {
        let (input, mut output) = (Buffer(token.len(), token.as_ptr()), Buffer(0, null()));
        let mechanism = Oid(MECHANISM.len() as u32, MECHANISM.as_ptr());
        let (none, mut minor) = (null_mut(), 0);
        // SAFETY: every pointer outlives the call, and each null is for an optional argument.
        let major = unsafe {
            (self.library.gss_init_sec_context)(
                &mut minor,
                self.credentials,
                &mut self.context,
                self.service,
                &mechanism,
                FLAGS,
                0,
                none,
                &input,
                none,
                &mut output,
                none,
                none,
            )
        };
        self.is_established = major == 0;
        let output = self.take(output);
        self.check(major & !CONTINUE_NEEDED, minor).map(|()| output)
    }

    /// Checks the broker's signature, and returns what it has signed.
    pub(super) fn verify(&mut self, token: &[u8]) -> Result<Vec<u8>, String> {
        let (input, mut output) = (Buffer(token.len(), token.as_ptr()), Buffer(0, null()));
        let (unwrap, none, mut minor) = (self.library.gss_unwrap, null_mut(), 0);
        // SAFETY: every pointer outlives the call, and each null is for an optional argument.
        let major = unsafe { unwrap(&mut minor, self.context, &input, &mut output, none, none) };
        let output = self.take(output);
        self.check(major, minor).map(|()| output)
    }

    pub(super) fn sign(&mut self, message: &[u8]) -> Result<Vec<u8>, String> {
        let (input, mut output) = (Buffer(message.len(), message.as_ptr()), Buffer(0, null()));
        let (wrap, none, mut minor) = (self.library.gss_wrap, null_mut(), 0);
        // SAFETY: every pointer outlives the call, and the null is for an optional argument.
        let major = unsafe { wrap(&mut minor, self.context, 0, 0, &input, none, &mut output) };
        let output = self.take(output);
        self.check(major, minor).map(|()| output)
    }

    /// Copies and frees a buffer that is empty or that the library has filled.
    fn take(&self, mut buffer: Buffer) -> Vec<u8> {
        if buffer.1.is_null() {
            return Vec::new();
        }
        // SAFETY: the library has allocated that many bytes, and they are freed after the copy.
        unsafe {
            let bytes = slice::from_raw_parts(buffer.1, buffer.0).to_vec();
            (self.library.gss_release_buffer)(&mut 0, &mut buffer);
            bytes
        }
    }

    fn check(&self, major: u32, minor: u32) -> Result<(), String> {
        if major == 0 {
            return Ok(());
        }
        let texts = [(major, 1), (minor, 2)].map(|(status, kind)| {
            let (display, mut text) = (self.library.gss_display_status, Buffer(0, null()));
            // SAFETY: every pointer outlives the call, and the null is for an optional argument.
            unsafe { display(&mut 0, status, kind, null_mut(), &mut 0, &mut text) };
            String::from_utf8_lossy(&self.take(text)).into_owned()
        });
        Err(texts.join(": "))
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        // SAFETY: each handle is freed once, and each call allows a null handle.
        unsafe {
            (self.library.gss_delete_sec_context)(&mut 0, &mut self.context, null_mut());
            (self.library.gss_release_name)(&mut 0, &mut self.service);
            (self.library.gss_release_cred)(&mut 0, &mut self.credentials);
        }
    }
}

/// Asks the system's resolver for the name of an address.
pub(super) fn reverse_lookup(address: IpAddr) -> Option<String> {
    let address = SockAddr::from(SocketAddr::new(address, 0));
    let mut name = [0_u8; 1025];
    let (found, room) = (name.as_mut_ptr().cast(), name.len() as libc::socklen_t);
    // SAFETY: both lengths are those of their buffers.
    let code = unsafe {
        let (at, length) = (address.as_ptr().cast(), address.len());
        libc::getnameinfo(at, length, found, room, null_mut(), 0, libc::NI_NAMEREQD)
    };
    let name = CStr::from_bytes_until_nul(&name).ok().filter(|_| code == 0)?;
    Some(name.to_string_lossy().into())
}

/// A text with a zero byte becomes empty, which names nothing.
fn c_string(bytes: impl Into<Vec<u8>>) -> CString {
    CString::new(bytes).unwrap_or_default()
}

/// # Safety
///
/// `text` must be null, or end in a zero byte.
unsafe fn copy(text: Text) -> Option<String> {
    // SAFETY: the caller has promised the zero byte.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into())
}
