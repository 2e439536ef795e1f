//! The root certificate of one `run --intercept`. Its key is only ever in memory.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CidrSubnet, DnType,
    ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, KeyPair, KeyUsagePurpose, NameConstraints,
};
use rustls::{ServerConfig, pki_types::CertificateDer};
use rustls_native_certs::{load_certs_from_paths, load_native_certs};
use time::{Duration, OffsetDateTime};
use tower::BoxError;

use super::hosts::Hosts;

pub struct Root(CertifiedIssuer<'static, KeyPair>);

impl Root {
    /// Clients accept its signature only for these `hosts`.
    pub fn new(hosts: &Hosts) -> Result<Self, rcgen::Error> {
        let mut root = certificate("retry-gateway root", &[])?;
        root.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        root.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let name = |host: &String| GeneralSubtree::DnsName(host.trim_start_matches('.').into());
        // A constraint on names says nothing of addresses.
        let addresses = [CidrSubnet::V4([0; 4], [0; 4]), CidrSubnet::V6([0; 16], [0; 16])];
        root.name_constraints = Some(NameConstraints {
            permitted_subtrees: hosts.0.iter().map(name).collect(),
            excluded_subtrees: addresses.map(GeneralSubtree::IpAddress).into(),
        });
        CertifiedIssuer::self_signed(root, KeyPair::generate()?).map(Self)
    }

    pub fn server_for(&self, host: &str) -> Result<Arc<ServerConfig>, BoxError> {
        let (leaf, key) = self.sign(host)?;
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        let mut server = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![leaf], key.serialize_der().try_into()?)?;
        server.alpn_protocols = vec![b"http/1.1".into()];
        Ok(server.into())
    }

    fn sign(&self, host: &str) -> Result<(CertificateDer<'static>, KeyPair), rcgen::Error> {
        let mut leaf = certificate("retry-gateway", &[host.into()])?;
        leaf.is_ca = IsCa::ExplicitNoCa;
        leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python 3.13 refuses a certificate without it.
        leaf.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        Ok((leaf.signed_by(&key, &self.0)?.into(), key))
    }

    /// Writes a file in `folder` for each variable that names roots: those that were trusted
    /// before, and this one.
    pub fn bundles(&self, folder: &Path) -> io::Result<Vec<(&'static str, PathBuf)>> {
        let named_by = |variable| {
            let file = env::var_os(variable).filter(|file| !file.is_empty())?;
            Some(load_certs_from_paths(Some(file.as_ref()), None).certs)
        };
        let write = |variable, earlier: &[CertificateDer<'_>]| {
            let all = earlier.iter().chain([self.0.der()]);
            let all: Vec<_> = all.map(|der| pem::Pem::new("CERTIFICATE", der.to_vec())).collect();
            let file = folder.join(format!("{variable}.pem"));
            fs::write(&file, pem::encode_many(&all)).map(|()| (variable, file))
        };
        // Node adds its file to its own roots. The other files replace a client's roots.
        let node = "NODE_EXTRA_CA_CERTS";
        let mut trusted = load_native_certs().certs;
        let mut bundles = vec![
            write(node, &named_by(node).unwrap_or_default())?,
            write("SSL_CERT_FILE", &trusted)?,
        ];
        // Where one of these is not set, its clients read the one before it.
        for variable in ["CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "AWS_CA_BUNDLE"] {
            trusted = named_by(variable).unwrap_or(trusted);
            bundles.push(write(variable, &trusted)?);
        }
        Ok(bundles)
    }
}

fn certificate(name: &str, hosts: &[String]) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name.push(DnType::CommonName, name);
    // Some clients refuse one that lasts much over a year.
    params.not_before = OffsetDateTime::now_utc() - Duration::days(1);
    params.not_after = params.not_before + Duration::days(365);
    Ok(params)
}

#[cfg(test)]
mod tests {
    use rustls::{
        RootCertStore,
        client::{WebPkiServerVerifier, danger::ServerCertVerifier},
        pki_types::UnixTime,
    };

    use super::*;

    #[test]
    fn the_root_cannot_sign_for_another_name_or_for_an_address() {
        let root = Root::new(&Hosts::new(&["llm.example.com".into()], &[])).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(root.0.der().clone()).unwrap();
        let provider = rustls::crypto::aws_lc_rs::default_provider().into();
        let client = WebPkiServerVerifier::builder_with_provider(roots.into(), provider);
        let client = client.build().unwrap();
        let is_accepted = |host: &str| {
            let (leaf, name) = (root.sign(host).unwrap().0, host.try_into().unwrap());
            client.verify_server_cert(&leaf, &[], &name, &[], UnixTime::now()).is_ok()
        };
        assert!(["llm.example.com", "mine.openai.azure.com"].into_iter().all(is_accepted));
        let others =
            ["example.com", "bank.example", "s3.amazonaws.com", "192.0.2.1", "2001:db8::1"];
        assert!(!others.into_iter().any(is_accepted));
    }
}
