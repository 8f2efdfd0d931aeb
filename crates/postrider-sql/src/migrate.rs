use postrider_core::{Error, ErrorKind, Result};

use crate::dialect::{Argument, Connection, Dialect};

/// Brings the schema up to this build's version. Any number of processes may do so at once.
pub async fn migrate<D: Dialect>(database: &D) -> Result<()> {
    let pending = pending::<D>(&mut database.reader().await?).await?;
    if pending.is_empty() {
        return Ok(());
    }
    let mut transaction = database.begin().await?;
    let result = apply::<D>(&mut transaction).await;
    transaction.finish(result).await.map_err(|error| error.context("cannot create the tables"))
}

async fn apply<D: Dialect>(transaction: &mut D::Connection) -> Result<()> {
    // Another process may have done it while this one waited for the lock.
    for script in pending::<D>(transaction).await? {
        transaction.execute(script, &[]).await?;
    }
    let version = Argument::Integer(D::SQL.migrations.len() as i64);
    transaction.execute(D::SQL.set_schema_version, &[version]).await.map(drop)
}

async fn pending<D: Dialect>(connection: &mut D::Connection) -> Result<&'static [&'static str]> {
    let version = match connection.number(D::SQL.has_schema, &[]).await? {
        0 => 0,
        _ => connection.number(D::SQL.schema_version, &[]).await?,
    };
    let known = D::SQL.migrations;
    usize::try_from(version).ok().and_then(|version| known.get(version..)).ok_or_else(|| {
        let cause = format!(
            "the database's schema is version {version}, newer than the version {} that this build \
             knows; upgrade Postrider",
            known.len()
        );
        Error::new(ErrorKind::Refused, cause)
    })
}
