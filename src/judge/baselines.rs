//! Which stored results each case is judged against.

use super::matching::{self, Located};
use super::{Criteria, imported};
use crate::results::{Acceptance, Aspect, Case, ResultFile, Status};
use crate::support::units;
use anyhow::{Result, bail, ensure};

/// How many of a folder's newest results serve as baselines: enough to show the spread between
/// invocations, and few enough to follow a real change soon.
const NEWEST_OF_A_FOLDER: usize = 5;

#[derive(Default)]
pub struct Baselines {
    /// Files that were named one by one. All their cases count, and none may be missing.
    pub named: Vec<ResultFile>,
    /// The files of folders, oldest first. Each case uses its counterparts among them, and ignores the rest.
    pub in_folders: Vec<ResultFile>,
}

/// The baselines of one case.
#[derive(Default)]
pub(super) struct Chosen<'a> {
    pub bases: Vec<Located<'a>>,
    /// Notes on the results that were left out, or that were used despite a flaw.
    pub notes: Vec<String>,
}

impl Baselines {
    /// Whether a folder could give this case of `file` as a baseline.
    pub fn may_serve(file: &ResultFile, case: &Case) -> bool {
        is_sound(Located { file, case }) && case.acceptance != Some(Acceptance::Rejected)
    }

    /// The baselines of each case of `new`, in order.
    pub(super) fn choose<'a>(&'a self, new: &ResultFile, across: &[Aspect]) -> Vec<Chosen<'a>> {
        let [named, in_folders] =
            [&self.named, &self.in_folders].map(|files| counterparts(files, new, across));
        let each =
            new.results.iter().zip(named).zip(in_folders).map(|((case, named), in_folders)| {
                let mut chosen = newest_good(&in_folders, Located { file: new, case }, across);
                if named.iter().any(|base| base.case.acceptance == Some(Acceptance::Rejected)) {
                    chosen.notes.push(
                        "a baseline that you named did not itself pass when it was measured"
                            .to_owned(),
                    );
                }
                chosen.bases.extend(named);
                chosen
            });
        each.collect()
    }

    /// For each case of `planned`, which has not run yet, the latest baseline that it will be judged against.
    pub fn latest_for(&self, planned: &ResultFile, across: &[Aspect]) -> Vec<Option<&Case>> {
        let [named, in_folders] =
            [&self.named, &self.in_folders].map(|files| counterparts(files, planned, across));
        let each = planned.results.iter().zip(named).zip(in_folders);
        each.map(|((case, named), in_folders)| {
            let new = Located { file: planned, case };
            let serves = |base: &Located| {
                Self::may_serve(base.file, base.case)
                    && matching::foreseen_objection(*base, new, across).is_none()
            };
            in_folders.into_iter().filter(serves).chain(named).next_back().map(|base| base.case)
        })
        .collect()
    }

    /// Each case of a named file that none of `news` has, with what to do about it.
    pub(super) fn missing_in(
        &self,
        news: &[ResultFile],
        across: &[Aspect],
    ) -> Vec<(&Case, String)> {
        let mut missing: Vec<Located> = Vec::new();
        for file in &self.named {
            let taken: Vec<_> =
                news.iter().flat_map(|new| matching::counterparts(file, new, across)).collect();
            for (index, case) in file.results.iter().enumerate() {
                let here = Located { file, case };
                if !taken.contains(&Some(index))
                    && missing
                        .iter()
                        .all(|known| !matching::differences(*known, here, &[]).is_empty())
                {
                    missing.push(here);
                }
            }
        }
        let has_own_cases =
            news.iter().flat_map(|new| &new.results).any(|case| !case.is_imported());
        let remedy = |base: &Case| match base.is_imported() && has_own_cases {
            true => format!(
                "measure it with {}, and compare --across backend,model",
                imported::options_for(base)
            ),
            false => "measure it, or compare --across model or backend".to_owned(),
        };
        missing.into_iter().map(|base| (base.case, remedy(base.case))).collect()
    }

    /// Fails if the cases of `planned`, which have not run yet, could not be judged against a named file.
    pub fn check_plan(&self, planned: &ResultFile, criteria: &Criteria) -> Result<()> {
        let across = &criteria.across;
        for file in &self.named {
            let results = file.results.iter().map(matching::as_planned).collect();
            let as_planned =
                ResultFile { results, device: file.device.clone(), ..ResultFile::default() };
            let places = matching::counterparts(&as_planned, planned, across);
            for (case, place) in planned.results.iter().zip(places) {
                let Some(place) = place else { continue };
                let base = Located { file, case: &file.results[place] };
                let new = Located { file: planned, case };
                ensure!(
                    !base.is_debug_build(),
                    "the baseline was measured by a debug build, whose timings mean nothing; measure it with a build made with --release"
                );
                ensure!(
                    !criteria.fail_on_output_change
                        || case.prompt.has_ids()
                        || case.prompt.is_private == base.case.prompt.is_private,
                    "a server's outputs can be compared only if both sides keep their text, or neither; {} --keep-text",
                    if case.prompt.is_private { "add" } else { "leave out" }
                );
                if let Some(objection) = matching::foreseen_objection(base, new, across) {
                    bail!("{} could not be judged against the baseline: {objection}", case.label());
                }
            }
            let alone = Self { named: vec![as_planned], ..Self::default() };
            if let [(case, remedy), ..] =
                &alone.missing_in(std::slice::from_ref(planned), across)[..]
            {
                bail!("the baseline has {}, which would be missing; {remedy}", case.label());
            }
        }
        Ok(())
    }
}

/// For each case of `new`, its counterparts in `files`, in their order.
fn counterparts<'a>(
    files: &'a [ResultFile],
    new: &ResultFile,
    across: &[Aspect],
) -> Vec<Vec<Located<'a>>> {
    let mut found = vec![Vec::new(); new.results.len()];
    for file in files {
        for (found, place) in found.iter_mut().zip(matching::counterparts(file, new, across)) {
            found.extend(place.map(|place| Located { file, case: &file.results[place] }));
        }
    }
    found
}

fn is_sound(base: Located) -> bool {
    let case = base.case;
    case.status == Status::Ok
        && !case.runs.is_empty()
        && !case.is_emulated()
        && !base.is_debug_build()
}

/// The newest of `earlier`, which has the oldest first, that may serve as baselines for `new`.
fn newest_good<'a>(earlier: &[Located<'a>], new: Located, across: &[Aspect]) -> Chosen<'a> {
    let mut chosen = Chosen::default();
    let mut rejected = 0;
    let mut nearest_objection = None;
    for base in earlier.iter().rev().filter(|base| is_sound(**base)) {
        if let Some(objection) = matching::objection(*base, new, across) {
            nearest_objection.get_or_insert(objection);
        } else if base.case.acceptance == Some(Acceptance::Rejected) {
            rejected += usize::from(chosen.bases.is_empty());
        } else {
            chosen.bases.push(*base);
            // Results from before an accepted change had another speed, so they are no baselines.
            if chosen.bases.len() == NEWEST_OF_A_FOLDER
                || base.case.acceptance == Some(Acceptance::Accepted)
            {
                break;
            }
        }
    }
    chosen.notes.extend((rejected > 0).then(|| {
        format!(
            "the baseline leaves out {} that did not pass; `bench run --accept` makes a result the baseline all the same",
            units::count(rejected, "newer result")
        )
    }));
    if chosen.bases.is_empty() {
        chosen.notes.extend(
            nearest_objection
                .map(|objection| format!("against the newest result of that name, {objection}")),
        );
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{measured_case, result_file};

    /// The decode rates of the baselines that a folder gives, from results of the rates 1, 2, 3 and so on.
    fn chosen(changes: &[fn(&mut ResultFile)]) -> Vec<f64> {
        let stored = |(change, rate): (&fn(&mut ResultFile), u32)| {
            let mut file = result_file(vec![measured_case("m", "cpu", &[f64::from(rate)])]);
            change(&mut file);
            file
        };
        let baselines = Baselines {
            in_folders: changes.iter().zip(1..).map(stored).collect(),
            ..Baselines::default()
        };
        let chosen =
            baselines.choose(&result_file(vec![measured_case("m", "cpu", &[9.0])]), &[]).remove(0);
        chosen.bases.iter().map(|base| base.case.runs[0].decode_tps.unwrap().round()).collect()
    }

    #[test]
    fn a_folder_gives_a_case_its_newest_good_results_back_to_an_accepted_one() {
        let good: fn(&mut ResultFile) = |_| {};
        assert_eq!(chosen(&[good; 7]), [7.0, 6.0, 5.0, 4.0, 3.0]);
        let unfit: [fn(&mut ResultFile); 7] = [
            |file| file.results[0].acceptance = Some(Acceptance::Rejected),
            |file| file.results[0].status = Status::Failed,
            |file| file.results[0].backend.settings.threads = Some(3),
            |file| file.results[0].workload.is_raw = true,
            |file| file.results[0].backend.runtime.emulated = true,
            |file| file.tool.debug_build = true,
            |file| file.device.cpu = Some("another".to_owned()),
        ];
        assert_eq!(chosen(&[&[good], &unfit[..]].concat()), [1.0]);
        assert_eq!(chosen(&[|file| file.results.push(Case::default())]), [1.0]);
        assert_eq!(
            chosen(&[good, |file| file.results[0].acceptance = Some(Acceptance::Accepted), good]),
            [3.0, 2.0]
        );
    }
}
