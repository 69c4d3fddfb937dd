//! A client for one server, made again whenever its files change.

use std::{error::Error, sync::Arc};

use http::HeaderMap;
use reqwest::Url;
use rustls::ClientConfig;

use super::{
    credentials::{FileContents, FileSet},
    root_cause,
};
use crate::{config::toml_file::Invalid, model::Certificate, tls::Secret};

/// The settings for one server.
pub struct Server<'a> {
    /// The setting that is named in an error which no file explains.
    pub key: &'a str,
    pub url: &'a Url,
    /// The headers of the file win over these.
    pub headers: &'a HeaderMap,
    pub files: &'a FileSet,
}

pub struct Client<T> {
    pub transport: T,
    pub url: Url,
    pub headers: HeaderMap,
    /// It is empty if the server has no secret file.
    pub secret: Secret,
    pub certificates: Vec<Certificate>,
    files: FileContents,
}

impl<T> Client<T> {
    /// Reads the files. If nothing has changed, it returns `previous` with its open connections.
    /// After an error, the caller goes on with `previous` and shows [`stale_warning`].
    pub fn load(
        server: &Server,
        previous: Option<&Arc<Self>>,
        transport: impl FnOnce(&HeaderMap, ClientConfig) -> Result<T, Box<dyn Error>>,
    ) -> Result<Arc<Self>, Invalid> {
        let files = FileContents::read(server.files)?;
        if let Some(previous) = previous
            && previous.url == *server.url
            && previous.files == files
        {
            return Ok(previous.clone());
        }
        let headers = files.headers(server)?;
        let secret = files.secret()?;
        let (tls, certificates) = files.tls(server)?;
        let transport = transport(&headers, tls)
            .map_err(|error| Invalid::new(server.key, root_cause(&*error)))?;
        let url = server.url.clone();
        Ok(Arc::new(Self { transport, url, headers, secret, certificates, files }))
    }
}

pub fn stale_warning(error: &Invalid) -> String {
    format!("{error}; the agent still uses the last good contents")
}
