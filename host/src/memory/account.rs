//! A count of bytes with a limit, which any thread can charge.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub(crate) struct Account {
    used: AtomicU64,
    limit: u64,
}

impl Account {
    pub(super) fn new(limit: u64) -> Arc<Self> {
        Arc::new(Self { used: AtomicU64::new(0), limit })
    }

    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }
}

/// The bytes that one owner has on an account. Dropping it gives them back.
#[derive(Default)]
pub(crate) struct Charge {
    /// `None` until it is first more than 0.
    account: Option<Arc<Account>>,
    bytes: u64,
}

impl Charge {
    /// `None` if it would pass the limit, unless it is the account's only charge.
    pub fn try_new(account: &Arc<Account>, bytes: u64) -> Option<Self> {
        let admitted = |used: u64| used.checked_add(bytes).filter(|&sum| used == 0 || sum <= account.limit);
        account.used.fetch_update(Relaxed, Relaxed, admitted).ok()?;
        Some(Self { account: Some(account.clone()), bytes })
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Changes it even if that passes the limit. It must be given the same account each time.
    pub fn set(&mut self, account: &Arc<Account>, bytes: u64) {
        if bytes != self.bytes {
            self.account.get_or_insert_with(|| account.clone());
            account.used.fetch_add(bytes.wrapping_sub(self.bytes), Relaxed);
            self.bytes = bytes;
        }
    }

    /// Raises it only if that is within the limit, and says whether it was.
    pub fn try_raise(&mut self, account: &Arc<Account>, bytes: u64) -> bool {
        let added = bytes.saturating_sub(self.bytes);
        let within_limit = |used: u64| used.checked_add(added).filter(|&sum| sum <= account.limit);
        if added > 0 && account.used.fetch_update(Relaxed, Relaxed, within_limit).is_ok() {
            self.account.get_or_insert_with(|| account.clone());
            self.bytes = bytes;
        }
        self.bytes >= bytes
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        if let Some(account) = &self.account {
            account.used.fetch_sub(self.bytes, Relaxed);
        }
    }
}
