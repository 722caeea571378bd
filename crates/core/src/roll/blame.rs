//! What a roll holds against an instance. It keeps one out only on evidence, and only if it has changed that one last.

/// What was seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sign {
    /// Its command or a check failed, or an alarm rang.
    Rejected,
    /// ELB shows it unhealthy, or it has stopped, while other members are healthy.
    DownAlone,
    /// It is unhealthy, but no other member is healthy either. The health check itself may be at fault.
    DownWithTheRest,
    /// The roll's promise is broken, though the host may be sound: it lost its drain, has ended, or cannot join a group.
    Broken,
    /// A read has failed, or it is still on its way in.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blame {
    KeptOut,
    Failed,
    Unconfirmed,
}

/// `is_suspect` says that the instance is of the batch that was changed last, or is surely the successor of one that is.
pub fn blame(sign: Sign, is_suspect: bool) -> Blame {
    match sign {
        Sign::Rejected | Sign::DownAlone if is_suspect => Blame::KeptOut,
        Sign::Rejected | Sign::DownAlone | Sign::Broken => Blame::Failed,
        Sign::DownWithTheRest | Sign::Unknown => Blame::Unconfirmed,
    }
}
