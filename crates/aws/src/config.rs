//! Region and credentials, for the function and for a person.

use std::sync::Mutex;

use aws_config::environment::{EnvironmentVariableCredentialsProvider, EnvironmentVariableRegionProvider};
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::retry::RetryConfig;
use aws_config::stalled_stream_protection::StalledStreamProtectionConfig;
use aws_config::{BehaviorVersion, ConfigLoader, Region};
use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider, future};
use aws_smithy_http_client::tls::TrustStore;
use targetsync_core::command_line::CommandLine;

use super::faults::root_cause;
use super::{Aws, transport};

impl Aws {
    /// Lambda puts the region and the credentials in the environment, so no chain of providers is built.
    pub async fn for_function() -> Result<Self, String> {
        let loader = loader()
            .http_client(transport::single_pool(transport::roots(transport::system_bundle)?)?)
            .region(EnvironmentVariableRegionProvider::new())
            .credentials_provider(EnvironmentVariableCredentialsProvider::new());
        let config = loader.load().await;
        config.region().ok_or("AWS_REGION is not set")?;
        Ok(Self::new(config, true))
    }

    /// Fails with one line that says what to do.
    pub async fn for_person(region: Option<String>, profile: Option<String>) -> Result<Self, String> {
        let client = transport::pool_for_each_time_out(transport::roots(|| Ok(TrustStore::default()))?)?;
        let mut loader = loader().http_client(client.clone());
        if let Some(profile) = &profile {
            loader = loader.profile_name(profile);
        }
        if let Some(region) = region {
            loader = loader.region(Region::new(region.trim().to_lowercase()));
        }
        let config = loader.load().await;
        config.region().ok_or("no AWS region is set: pass --region, set AWS_REGION, or give the profile one")?;
        let chain = match &profile {
            // The SDK would prefer keys in the environment, which may be another account's. The AWS CLI does not.
            Some(profile) => {
                let base = ProviderConfig::without_region().with_region(config.region().cloned());
                let base = base.with_http_client(client).with_behavior_version(config.behavior_version());
                let provider = ProfileFileCredentialsProvider::builder().configure(&base).profile_name(profile);
                SharedCredentialsProvider::new(provider.build())
            }
            None => config.credentials_provider().ok_or("no source of AWS credentials is configured")?,
        };
        let first = chain.provide_credentials().await.map_err(|error| match (&error, &profile) {
            (CredentialsError::CredentialsNotLoaded(_), None) => {
                "no AWS credentials found: pass --profile, set AWS_PROFILE, or run `aws configure`".to_owned()
            }
            (CredentialsError::CredentialsNotLoaded(_), Some(profile)) => {
                let configure = CommandLine::new(["aws", "configure"]).with([("--profile", Some(profile.clone()))]);
                format!("the profile {profile:?} gives no AWS credentials: check its name, or run `{configure}`")
            }
            _ => format!(
                "cannot load AWS credentials ({}): check the profile, or run `{}` or `{}`",
                root_cause(&error),
                CommandLine::new(["aws", "login"]).with([("--profile", profile.clone())]),
                CommandLine::new(["aws", "sso", "login"]).with([("--profile", profile.clone())])
            ),
        })?;
        let primed = SharedCredentialsProvider::new(Primed { first: Mutex::new(Some(first)), chain });
        Ok(Self::new(config.into_builder().credentials_provider(primed).build(), false))
    }
}

fn loader() -> ConfigLoader {
    // The reconciler has its own retries and time-outs, which know the deadline.
    aws_config::defaults(BehaviorVersion::latest())
        .retry_config(RetryConfig::disabled())
        .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
}

/// Hands over the credentials that were already fetched, so that nobody is asked for an MFA code twice.
#[derive(Debug)]
struct Primed {
    first: Mutex<Option<Credentials>>,
    chain: SharedCredentialsProvider,
}

impl ProvideCredentials for Primed {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        match self.first.lock().ok().and_then(|mut first| first.take()) {
            Some(credentials) => future::ProvideCredentials::ready(Ok(credentials)),
            None => self.chain.provide_credentials(),
        }
    }
}
