//! `meshctl token`.

use super::arguments::{Format, TokenAction};
use super::client::Client;
use super::text::{print_json, print_line, tell};

pub fn token(client: &Client, action: TokenAction, format: Format) -> anyhow::Result<()> {
    match action {
        TokenAction::Add { name } if format.json => print_json(&client.add_token(name)?)?,
        TokenAction::Add { name } => print_line(client.add_token(name)?.token.unwrap_or_default())?,
        TokenAction::Ls if format.json => print_json(&client.tokens()?)?,
        TokenAction::Ls => client.tokens()?.into_iter().try_for_each(|token| print_line(token.name))?,
        TokenAction::Rm { name } => {
            client.revoke_token(&name)?;
            tell(format_args!("the token {name:?} is revoked"));
        }
    }
    Ok(())
}
