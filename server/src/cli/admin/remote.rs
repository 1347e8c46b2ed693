//! A client of the management API.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::*;
use clap::Args;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use rustls::pki_types::CertificateDer;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, RootCertStore};
use serde_json::Value;
use ureq::Agent;
use ureq::http::header::{AUTHORIZATION, CONTENT_TYPE, WARNING};
use ureq::http::{Method, Request, StatusCode, Uri, request};
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

use crate::text::printable;
use crate::tls::{self, pem};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than the broker's own limit, so that its explanation arrives.
const TIMEOUT: Duration = Duration::from_mins(3);

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct RemoteFlags {
    /// The broker's management API
    #[arg(long, global = true, env = "LEVERET_URL", default_value = "http://127.0.0.1:15672")]
    #[arg(hide_env_values = true)]
    pub url: String,
    /// Whom to log in as, unless the URL says
    #[arg(long, global = true, env = "LEVERET_USER", default_value = "guest")]
    user: String,
    /// That user's password. Prefer the variable: other users can see a command line
    #[arg(long, global = true, env = "LEVERET_PASSWORD", default_value = "guest", hide_env_values = true)]
    password: String,
    /// The authority to trust for https, in PEM [default: the system's]
    #[arg(long, global = true, env = "LEVERET_CA_CERT", value_name = "FILE")]
    ca_cert: Option<PathBuf>,
    /// A certificate for a broker that requires one, in PEM
    #[arg(long, global = true, env = "LEVERET_CLIENT_CERT", value_name = "FILE", requires = "client_key")]
    client_cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, global = true, env = "LEVERET_CLIENT_KEY", value_name = "FILE", requires = "client_cert")]
    client_key: Option<PathBuf>,
}

/// [`RemoteFlags`] for the broker that a migration reads.
#[derive(Args)]
#[command(next_help_heading = "Connection to RabbitMQ")]
pub struct SourceFlags {
    /// RabbitMQ's management API
    #[arg(long, env = "LEVERET_FROM", value_name = "URL", hide_env_values = true)]
    from: String,
    /// An administrator to log in as, unless the URL says
    #[arg(long, env = "LEVERET_FROM_USER", value_name = "USER", default_value = "guest")]
    from_user: String,
    /// That user's password. Prefer the variable: other users can see a command line
    #[arg(long, env = "LEVERET_FROM_PASSWORD", value_name = "PASSWORD", default_value = "guest")]
    #[arg(hide_env_values = true)]
    from_password: String,
    /// The authority to trust for https and amqps, in PEM [default: the system's]
    #[arg(long, env = "LEVERET_FROM_CA_CERT", value_name = "FILE")]
    from_ca_cert: Option<PathBuf>,
    /// A certificate for a RabbitMQ that requires one, in PEM
    #[arg(long, env = "LEVERET_FROM_CLIENT_CERT", value_name = "FILE", requires = "from_client_key")]
    from_client_cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, env = "LEVERET_FROM_CLIENT_KEY", value_name = "FILE", requires = "from_client_cert")]
    from_client_key: Option<PathBuf>,
}

/// What errors call the flags.
struct FlagNames {
    url: &'static str,
    login: &'static str,
}

struct TlsFiles {
    authority: Option<PathBuf>,
    /// A certificate and its key.
    identity: Option<(PathBuf, PathBuf)>,
}

pub struct Remote {
    agent: Agent,
    names: FlagNames,
    tls: TlsFiles,
    /// With no password in it, and no `/api`.
    url: String,
    user: String,
    password: String,
}

impl Remote {
    pub fn new(flags: RemoteFlags) -> Result<Self> {
        Self::named(flags, FlagNames { url: "--url", login: "--user and --password" })
    }

    pub fn source(flags: SourceFlags) -> Result<Self> {
        let flags = RemoteFlags {
            url: flags.from,
            user: flags.from_user,
            password: flags.from_password,
            ca_cert: flags.from_ca_cert,
            client_cert: flags.from_client_cert,
            client_key: flags.from_client_key,
        };
        Self::named(flags, FlagNames { url: "--from", login: "--from-user and LEVERET_FROM_PASSWORD" })
    }

    fn named(flags: RemoteFlags, names: FlagNames) -> Result<Self> {
        let expected = || format!("{} should look like http://127.0.0.1:15672", names.url);
        let scheme = if flags.url.contains("://") { "" } else { "http://" };
        let uri: Uri = format!("{scheme}{}", flags.url.trim()).parse().with_context(expected)?;
        let (scheme, authority) = uri.scheme_str().zip(uri.authority()).with_context(expected)?;
        ensure!(matches!(scheme, "http" | "https"), expected());

        // The rest of such a password would pass for a path, and be shown in errors.
        ensure!(
            flags.url.matches('@').count() == authority.as_str().matches('@').count(),
            "in the login of {}, write / as %2F, ? as %3F and # as %23; or use {}",
            names.url,
            names.login
        );
        let (login, host) = authority.as_str().rsplit_once('@').unwrap_or(("", authority.as_str()));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let [user, password] = [(user, &flags.user), (password, &flags.password)].map(|(in_url, flag)| {
            if in_url.is_empty() {
                flag.clone()
            } else {
                percent_decode_str(in_url).decode_utf8_lossy().into()
            }
        });

        let mut agent = Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .max_redirects(0)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_global(Some(TIMEOUT));
        let tls = TlsFiles { authority: flags.ca_cert, identity: flags.client_cert.zip(flags.client_key) };
        if scheme == "https" {
            agent = agent.tls_config(tls.for_http()?);
        }
        let prefix = uri.path().trim_end_matches('/').trim_end_matches("/api");
        Ok(Self {
            agent: agent.build().into(),
            names,
            tls,
            url: format!("{scheme}://{host}{prefix}"),
            user,
            password,
        })
    }

    /// It has no password in it.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The user and the password.
    pub fn login(&self) -> (&str, &str) {
        (&self.user, &self.password)
    }

    /// Trusts and presents what the API's client does.
    pub fn tls_for_amqp(&self) -> Result<ClientConfig> {
        self.tls.for_amqp()
    }

    pub fn get(&self, path: &str) -> Result<Value> {
        self.send(Method::GET, path, b"")
    }

    pub fn list(&self, path: &str) -> Result<Vec<Value>> {
        serde_json::from_value(self.get(path)?).context("the broker's answer is not a list")
    }

    /// `None` if there is no such thing.
    pub fn find(&self, path: &str) -> Result<Option<Value>> {
        self.exchange(Method::GET, path, b"")
    }

    /// The API's own answers about a missing virtual host do not name it.
    pub fn require_vhost(&self, name: &str) -> Result<()> {
        // Unlike `vhosts/NAME`, the list is open to users who are not administrators.
        let visible = self.get("vhosts?columns=name")?;
        let is_listed = visible.as_array().is_some_and(|all| all.iter().any(|vhost| vhost["name"] == name));
        ensure!(is_listed, "there is no virtual host '{name}' that the user '{}' can see", self.user);
        Ok(())
    }

    /// The path of `kind` in one virtual host, which must exist, or in all.
    pub fn path_in(&self, kind: &str, vhost: Option<&str>) -> Result<String> {
        let Some(vhost) = vhost else { return Ok(kind.into()) };
        self.require_vhost(vhost)?;
        Ok(path(&[kind, vhost]))
    }

    pub fn put(&self, path: &str, body: &Value) -> Result<()> {
        self.send(Method::PUT, path, body.to_string().as_bytes()).map(drop)
    }

    pub fn post(&self, path: &str, body: &[u8]) -> Result<Value> {
        self.send(Method::POST, path, body)
    }

    pub fn delete(&self, path: &str) -> Result<()> {
        self.delete_for_answer(path).map(drop)
    }

    pub fn delete_for_answer(&self, path: &str) -> Result<Value> {
        self.send(Method::DELETE, path, b"")
    }

    /// Closes a connection or a consumer, whose client is told `reason`. Returns false if it had gone already.
    pub fn close(&self, path: &str, reason: &str) -> Result<bool> {
        let request = self.request(Method::DELETE, path).header("x-reason", printable(reason).as_bytes());
        Ok(self.run(request, b"")?.is_some())
    }

    fn send(&self, method: Method, path: &str, body: &[u8]) -> Result<Value> {
        self.exchange(method, path, body)?.with_context(|| {
            let resource = percent_decode_str(path.split('?').next().unwrap_or(path)).decode_utf8_lossy();
            format!("not found: {resource}, at {}", self.url)
        })
    }

    fn exchange(&self, method: Method, path: &str, body: &[u8]) -> Result<Option<Value>> {
        self.run(self.request(method, path), body)
    }

    fn request(&self, method: Method, path: &str) -> request::Builder {
        let Self { url, user, password, .. } = self;
        Request::builder()
            .method(method)
            .uri(format!("{url}/api/{path}"))
            .header(AUTHORIZATION, format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
            .header(CONTENT_TYPE, "application/json")
    }

    fn run(&self, request: request::Builder, body: &[u8]) -> Result<Option<Value>> {
        let Self { url, user, names, .. } = self;
        let response = self.agent.run(request.body(body)?).map_err(|error| {
            anyhow!(
                "cannot reach the management API at {url}: {error}; check {}, and that the broker is running",
                names.url
            )
        })?;
        let (head, body) = response.into_parts();
        for warning in head.headers.get_all(WARNING) {
            eprintln!("warning: {}", printable(&String::from_utf8_lossy(warning.as_bytes())));
        }
        let body = body.into_with_config().read_to_vec()?;
        let answer = if body.is_empty() { Ok(Value::Null) } else { serde_json::from_slice(&body) };
        let reason = answer.as_ref().ok().and_then(|answer| answer["reason"].as_str()).map(printable);
        let reason = reason.unwrap_or_else(|| head.status.to_string());
        match head.status {
            StatusCode::NOT_FOUND => Ok(None),
            StatusCode::UNAUTHORIZED => {
                bail!("{url} refused the user '{user}': {reason}; check {}", names.login)
            }
            status if status.is_success() => {
                answer.map(Some).with_context(|| format!("{url} did not answer as a management API would"))
            }
            _ => bail!(reason),
        }
    }
}

/// A path under `/api`, whose parts may hold any character.
pub fn path(parts: &[&str]) -> String {
    parts.iter().map(|part| encode(part)).collect::<Vec<_>>().join("/")
}

pub fn encode(text: &str) -> String {
    // Routes such as `operator-policies` match only with a plain hyphen.
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-');
    utf8_percent_encode(text, ESCAPED).to_string()
}

impl TlsFiles {
    fn authorities(&self) -> Result<Vec<CertificateDer<'static>>> {
        match &self.authority {
            Some(path) => pem::read_certificates(path),
            None => Ok(rustls_native_certs::load_native_certs().certs),
        }
    }

    fn for_http(&self) -> Result<TlsConfig> {
        let convert = |certificates: Vec<CertificateDer>| -> Vec<_> {
            certificates.iter().map(|der| Certificate::from_der(der).to_owned()).collect()
        };
        let roots = self.authorities()?;
        let mut client_cert = None;
        if let Some((cert, key)) = &self.identity {
            // ureq panics on a pair that rustls will not take.
            let identity = pem::read_identity(cert, key)?;
            identity.keys_match().with_context(|| format!("{} is not X.509 version 3", cert.display()))?;
            let key = PrivateKey::from_pem(&pem::read(key)?)?;
            client_cert = Some(ClientCert::new_with_certs(&convert(identity.cert), key));
        }
        Ok(TlsConfig::builder()
            .unversioned_rustls_crypto_provider(tls::provider())
            .root_certs(RootCerts::from(convert(roots)))
            .client_cert(client_cert)
            .build())
    }

    fn for_amqp(&self) -> Result<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.authorities()?);
        let builder = ClientConfig::builder_with_provider(tls::provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        let Some((cert, key)) = &self.identity else { return Ok(builder.with_no_client_auth()) };
        Ok(builder
            .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(pem::read_identity(cert, key)?))))
    }
}
