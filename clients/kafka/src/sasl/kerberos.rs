//! GSSAPI with Kerberos (RFC 4752), on the system's library.

use std::{path::Path, process::Command, time::Duration};

use libgssapi::{
    context::{ClientCtx, CtxFlags, SecurityContext},
    credential::{Cred, CredUsage},
    name::Name,
    oid::{GSS_MECH_KRB5, GSS_NT_HOSTBASED_SERVICE, GSS_NT_KRB5_PRINCIPAL, OidSet},
};
use parking_lot::Mutex;

use super::{
    KerberosConfig, run_blocking,
    session::{Session, build_denial},
};
use crate::{Error, ErrorKind, Result, error::fail};

/// The bit of the broker's offer, and of the client's selection, that leaves messages unwrapped. Kafka uses no other layer.
const NO_SECURITY_LAYER: u8 = 1;
/// A ticket that expires sooner is replaced if there is a keytab.
const MIN_TICKET_LIFETIME: Duration = Duration::from_mins(1);

/// `kinit` replaces the content of the default ticket cache, which clients with different principals share.
static TICKET_CACHE_LOCK: Mutex<()> = Mutex::new(());

pub(super) async fn authenticate(config: &KerberosConfig, host: String, session: &mut Session<'_>) -> Result<()> {
    let config = config.clone();
    let (mut context, mut token) = run_blocking(move || start_context(&config, &host)).await??;
    let mut challenge = session.exchange(token).await?;
    // Only the first step contacts the KDC.
    while !context.is_complete() {
        token = run_step(&mut context, Some(&challenge))?;
        challenge = session.exchange(token).await?;
    }
    let offer = context.unwrap(&challenge).map_err(convert_error)?.to_vec();
    if !matches!(offer[..], [layers, _, _, _] if layers & NO_SECURITY_LAYER != 0) {
        return Err(build_denial("the broker requires a GSSAPI security layer, which is not supported"));
    }
    // The three zeros are the maximum size of a wrapped message.
    let selection = context.wrap(false, &[NO_SECURITY_LAYER, 0, 0, 0]).map_err(convert_error)?.to_vec();
    session.exchange(selection).await?;
    Ok(())
}

/// Gets a ticket for the broker `host`, and returns the first token.
fn start_context(config: &KerberosConfig, host: &str) -> Result<(ClientCtx, Vec<u8>)> {
    let _guard = TICKET_CACHE_LOCK.lock();
    let principal = config.principal.as_deref();
    let mut credential = acquire_credential(principal);
    if let Some(keytab) = &config.keytab {
        let Some(principal) = principal else { fail!(Config, "a Kerberos keytab requires a principal") };
        let is_valid = |credential: &Cred| credential.lifetime().is_ok_and(|lifetime| lifetime >= MIN_TICKET_LIFETIME);
        if !credential.as_ref().is_ok_and(is_valid) {
            run_kinit(keytab, principal)?;
            credential = acquire_credential(Some(principal));
        }
    }
    let service = format!("{}@{host}", config.service_name.as_deref().unwrap_or("kafka"));
    let target = Name::new(service.as_bytes(), Some(GSS_NT_HOSTBASED_SERVICE)).map_err(convert_error)?;
    let flags = CtxFlags::GSS_C_MUTUAL_FLAG | CtxFlags::GSS_C_INTEG_FLAG;
    let mut context = ClientCtx::new(Some(credential.map_err(convert_error)?), target, flags, Some(GSS_MECH_KRB5));
    let token = run_step(&mut context, None)?;
    Ok((context, token))
}

fn acquire_credential(principal: Option<&str>) -> Result<Cred, libgssapi::error::Error> {
    let name = principal.map(|principal| Name::new(principal.as_bytes(), Some(GSS_NT_KRB5_PRINCIPAL))).transpose()?;
    Cred::acquire(name.as_ref(), None, CredUsage::Initiate, Some(&OidSet::singleton(GSS_MECH_KRB5)?))
}

/// libgssapi can select a keytab only through the environment of the process.
fn run_kinit(keytab: &Path, principal: &str) -> Result<()> {
    let output =
        Command::new("kinit").arg("-k").arg("-t").arg(keytab).args(["--", principal]).env("LC_ALL", "C").output();
    match output {
        Ok(output) if output.status.success() => Ok(()),
        Ok(output) => Err(convert_error(String::from_utf8_lossy(&output.stderr).trim())),
        Err(error) => fail!(Config, "cannot run `kinit`, which a Kerberos keytab requires: {error}"),
    }
}

fn run_step(context: &mut ClientCtx, challenge: Option<&[u8]>) -> Result<Vec<u8>> {
    Ok(context.step(challenge, None).map_err(convert_error)?.map_or_default(|token| token.to_vec()))
}

/// Neither `kinit` nor GSSAPI has a portable code for an unreachable KDC. The phrases are those of MIT and Heimdal.
fn convert_error(error: impl std::fmt::Display) -> Error {
    let reason = format!("Kerberos: {error}");
    if ["Cannot contact any KDC", "unable to reach any KDC"].iter().any(|phrase| reason.contains(phrase)) {
        return Error::new(ErrorKind::Connection, reason);
    }
    build_denial(reason)
}
