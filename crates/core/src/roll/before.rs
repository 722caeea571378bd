//! How a batch stood before its command ran. *Back* is judged against that.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use crate::judge::{DrainState, InstanceWait, Look, Missing, Verdict};
use crate::model::{Directory, Group, GroupId, Health, Host, InstanceId, Lifecycle, Phase, Selector};
use crate::plan::{Candidate, InstanceStatus, Need, closed};

/// One instance, as it stood then.
#[derive(Default)]
pub struct Before {
    /// `None` if EC2 did not list it.
    pub instance: Option<Rc<Candidate>>,
    places: Vec<Place>,
    /// The groups in which its target got no health checks, as in a zone that the load balancer does not cover.
    pub unused_in: BTreeSet<GroupId>,
}

enum Place {
    /// Whichever groups have this label.
    Label(Selector),
    /// With the labels by which a replacement may be known.
    Group(GroupId, BTreeSet<String>),
}

impl Before {
    /// What names the groups that it had, or those that have replaced them under their names or labels.
    pub fn groups(&self, directory: &Directory) -> Vec<Selector> {
        let now = |place: &Place| match place {
            Place::Label(label) => label.clone(),
            Place::Group(id, labels) => {
                let (arn, name) = (id.arn().and_then(|arn| arn.parse().ok()), Selector::Name(id.name().into()));
                let mut ways = arn.into_iter().chain([name.clone()]).chain(labels.iter().cloned().map(Selector::Label));
                ways.find(|way| directory.resolve(way, None).is_ok()).unwrap_or(name)
            }
        };
        self.places.iter().map(now).collect()
    }

    fn new(candidate: &Rc<Candidate>, drain: &DrainState, directory: &Directory) -> Self {
        let open = |group: &&Group| directory.policy(&group.id).is_some_and(|policy| closed(group, policy).is_none());
        let labels =
            |group: &Group| directory.policy(&group.id).map(|policy| policy.labels.clone()).unwrap_or_default();
        let place = |group: &Group| Place::Group(group.id.clone(), labels(group));
        let mut places = Vec::from_iter(directory.selecting(&candidate.instance).filter(open).map(place));
        for entry in &candidate.tagging.entries {
            places.extend(candidate.groups_of(entry, directory).into_iter().filter(open).map(|group| {
                match &entry.meaning {
                    Ok((label @ Selector::Label(_), _)) => Place::Label(label.clone()),
                    _ => place(group),
                }
            }));
        }
        let is_its = |group: &GroupId, host: &Host| {
            let hosts = directory.group(group).map(|group| group.hosts_of(&candidate.instance));
            hosts.iter().flatten().any(|(own, _)| own == host)
        };
        let unused = drain.listed_before.iter().flatten().filter(|(_, listed)| listed.health == Health::Unreached);
        let unused_in =
            unused.filter(|((group, at), _)| is_its(group, &at.host)).map(|((group, _), _)| group.clone()).collect();
        Self { instance: Some(candidate.clone()), places, unused_in }
    }
}

/// A batch, and whoever asked for one of its groups then, serving or not. None of those is a successor.
#[derive(Default)]
pub struct Noted {
    pub instances: BTreeMap<InstanceId, Before>,
    pub members: BTreeSet<InstanceId>,
}

/// It is complete only if the verdict is *done*.
pub fn note(drain: &DrainState, look: &Look) -> (Noted, Verdict) {
    let (mut noted, directory) = (Noted::default(), &look.directory);
    let listed = || drain.ids().iter().filter_map(|id| look.instances.get(id));
    noted.instances.extend(listed().map(|each| (each.id().clone(), Before::new(each, drain, directory))));
    let mut verdict = Verdict::of_each(listed(), |candidate| is_settled(candidate, look));
    let groups = BTreeMap::from_iter(listed().flat_map(|each| each.groups(directory)).map(|group| (&group.id, group)));
    // A warm pool is where Auto Scaling takes successors from.
    let is_out_of_its_pool =
        |each: &&Rc<Candidate>| !each.scaling.lifecycle().is_some_and(Lifecycle::is_in_a_warm_pool);
    for group in groups.into_values() {
        match members(group, look) {
            Ok(all) => noted.members.extend(all.filter(is_out_of_its_pool).map(|each| each.id().clone())),
            Err(missing) => verdict = verdict.and(missing),
        }
    }
    (noted, verdict)
}

/// Whether its groups are known, and it is not still starting: a command would not reach it then.
fn is_settled(candidate: &Candidate, look: &Look) -> Result<Verdict, Missing> {
    look.knows_groups_of(candidate)?;
    Ok(match candidate.status {
        _ if candidate.is_ending() => Verdict::done(),
        _ if candidate.is_request_unseen() => Verdict::wait_for(candidate.id(), InstanceWait::SpotRequest),
        InstanceStatus::Pending | InstanceStatus::NotInService(Phase::Launching) => {
            Verdict::wait_until_it_is_up(candidate)
        }
        _ => Verdict::done(),
    })
}

/// The instances that ask for the group, whether or not it lists them.
pub fn members<'l>(group: &'l Group, look: &'l Look) -> Result<impl Iterator<Item = &'l Rc<Candidate>>, Missing> {
    let read = look.read(&group.id, &[Need::GroupTags, Need::Targets, Need::Members, Need::Newcomers])?;
    Ok(read.candidates.iter().filter(|each| !each.ports_in(group, &look.directory).is_empty()))
}
