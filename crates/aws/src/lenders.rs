//! Calls to ELB, in our own account or under a lender's role.

use std::cell::RefCell;
use std::error::Error;

use aws_config::identity::IdentityCache;
use aws_config::sts::AssumeRoleProvider;
use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_elasticloadbalancingv2::{Client, config};
use aws_sdk_sts::operation::assume_role::AssumeRoleError;

use super::faults::Access;
use super::whole_reply::WholeReply;
use super::{Aws, faults};
use targetsync_core::model::{Account, CallResult, Fault, FaultKind};

/// The lender's CloudTrail shows it.
const SESSION_NAME: &str = "targetsync";

pub struct Lender {
    role: String,
    /// Its identity cache holds the session, and renews it before it ends.
    client: RefCell<Option<Client>>,
}

impl Aws {
    pub(super) async fn own_account(&self) -> CallResult<Account> {
        let ask = async || {
            let request = aws_sdk_sts::Client::new(&self.config).get_caller_identity();
            let account = self.answer("sts:GetCallerIdentity", request.send().await)?.account;
            account.map(Account::from).ok_or(Fault::new(FaultKind::Passing, "BadResponse", "STS names no account"))
        };
        self.account.get_or_try_init(ask).await.cloned()
    }

    /// An account that is no lender is our own. `action` is the IAM action that the call needs.
    pub(super) async fn call_elbv2<T, E>(
        &self,
        account: Option<&str>,
        access: Access,
        action: &str,
        send: impl AsyncFnOnce(&Client) -> Result<T, SdkError<E>>,
    ) -> CallResult<T>
    where
        E: ProvideErrorMetadata + Error + 'static,
    {
        let Some(lender) = account.and_then(|account| self.lenders.get(account)) else {
            return self.answer_to(access, action, send(self.elbv2()).await);
        };
        let result = send(&self.client_of(lender).await).await;
        if let Some(refusal) = result.as_ref().err().and_then(|error| failure_to_assume(error)) {
            return Err(lender.cannot_be_assumed(faults::classify(Access::Other, "sts:AssumeRole", refusal, true)));
        }
        self.answer_to(access, action, result).map_err(|fault| lender.after(access, fault))
    }

    async fn client_of(&self, lender: &Lender) -> Client {
        if let Some(client) = lender.client.borrow().clone() {
            return client;
        }
        let provider = AssumeRoleProvider::builder(&lender.role).session_name(SESSION_NAME).configure(&self.config);
        let config = config::Builder::from(&self.config)
            .credentials_provider(provider.build().await)
            .identity_cache(IdentityCache::lazy().build())
            .interceptor(WholeReply);
        lender.client.borrow_mut().get_or_insert(Client::from_conf(config.build())).clone()
    }
}

fn failure_to_assume<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a SdkError<AssumeRoleError>> {
    std::iter::successors(Some(error), |&error| error.source()).find_map(|error| error.downcast_ref())
}

impl Lender {
    pub fn new(role: &str) -> Self {
        Self { role: role.to_owned(), client: RefCell::default() }
    }

    fn cannot_be_assumed(&self, fault: Fault) -> Fault {
        let advice = match fault.kind {
            FaultKind::Denied => {
                "; check that it exists, that it trusts this caller (a recreated stack has new roles), and that the caller may assume it"
            }
            _ => "",
        };
        Fault { message: format!("the role {} cannot be assumed ({}){advice}", self.role, fault.message), ..fault }
    }

    /// A session can be revoked, or outlive its role. The next call then begins another.
    fn after(&self, access: Access, fault: Fault) -> Fault {
        if !matches!(fault.kind, FaultKind::BadCredentials | FaultKind::Denied) {
            return fault;
        }
        let has_ended = fault.kind == FaultKind::BadCredentials;
        // A write is also denied for its group's tags, and is tried many times.
        if has_ended || access != Access::Write {
            self.client.take();
        }
        let kind = if has_ended { FaultKind::Passing } else { fault.kind };
        Fault { kind, message: format!("{} (under the role {})", fault.message, self.role), ..fault }
    }
}
