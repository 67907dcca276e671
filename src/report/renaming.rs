//! Shows models and devices under names of the user's choice.

use crate::judge::result_set::device_names;
use crate::results::{Model, ResultFile};
use crate::support::lists::unique;
use crate::support::text::{excerpt, one_line};
use anyhow::{Result, bail, ensure};

/// Every model that a file names.
pub(super) fn models_mut(file: &mut ResultFile) -> impl Iterator<Item = &mut Model> {
    let of_cases = file
        .results
        .iter_mut()
        .flat_map(|case| [Some(&mut case.model), case.drafter.as_mut(), case.projector.as_mut()]);
    let of_qualities = file
        .quality
        .iter_mut()
        .flat_map(|quality| [Some(&mut quality.model), quality.reference.as_mut()]);
    of_cases.chain(of_qualities).flatten()
}

/// The names of all models, devices and GPUs, as a report shows them.
fn known_names(files: &mut [ResultFile]) -> Vec<String> {
    let models = files.iter_mut().flat_map(models_mut);
    let mut names: Vec<String> = models.map(|model| model.name.clone()).collect();
    names.extend(device_names(files));
    let cases = files.iter().flat_map(|file| &file.results);
    names.extend(cases.filter_map(|case| case.backend.runtime.device_name.clone()));
    unique(names)
}

/// Splits `OLD=NEW` after the longest known name, since either side may hold a `=`.
fn split<'a>(typed: &'a str, known: &[String]) -> Result<(&'a str, &'a str)> {
    let splits = typed.rmatch_indices('=').map(|(at, _)| (&typed[..at], &typed[at + 1..]));
    let mut splits = splits.map(|(old, new)| (old.trim(), new.trim()));
    let Some((old, new)) = splits.find(|(old, _)| known.iter().any(|name| name.trim() == *old))
    else {
        let names: String = known.iter().map(|name| format!("\n  {}", one_line(name))).collect();
        bail!(
            "--name \"{}\" names no model or device in these results; give OLD=NEW, where OLD is one of these:{names}",
            excerpt(typed)
        );
    };
    ensure!(!new.is_empty(), "--name {} has no new name; write it after the =", excerpt(typed));
    Ok((old, new))
}

/// Applies each `OLD=NEW` of `--name`. A model keeps its real name as `requested_name`, for commands.
pub fn rename(files: &mut [ResultFile], typed: &[String]) -> Result<()> {
    let known = known_names(files);
    let pairs = typed.iter().map(|typed| split(typed, &known)).collect::<Result<Vec<_>>>()?;
    let pairs = unique(pairs);
    let new_name = |name: &str| {
        pairs.iter().find(|(old, _)| *old == name.trim()).map(|(_, new)| (*new).to_owned())
    };
    for (old, new) in &pairs {
        ensure!(
            pairs.iter().filter(|(other, _)| other == old).count() == 1,
            "--name gives {} two new names; leave out one",
            excerpt(old)
        );
        // Cases are grouped by name, so a shared name would rank unlike things as one.
        let bearers = known.iter().filter(|name| new_name(name).as_ref().unwrap_or(name) == new);
        ensure!(
            bearers.count() == 1,
            "--name would call two different things \"{}\"; give each a name of its own",
            excerpt(new)
        );
    }

    let devices = device_names(files);
    for (file, device) in files.iter_mut().zip(devices) {
        file.device.model = new_name(&device).or(file.device.model.take());
        for backend in file.results.iter_mut().map(|case| &mut case.backend) {
            let gpu = &mut backend.runtime.device_name;
            *gpu = gpu.as_deref().and_then(new_name).or(gpu.take());
            // A drafter is shown by its setting, which reads METHOD:MODEL.
            let settings = [&mut backend.settings, &mut backend.requested];
            for speculation in settings.into_iter().filter_map(|own| own.speculate.as_mut()) {
                if let Some((method, drafter)) = speculation.split_once(':')
                    && let Some(new) = new_name(drafter)
                {
                    *speculation = format!("{method}:{new}");
                }
            }
        }
        for model in models_mut(file) {
            if let Some(new) = new_name(&model.name) {
                let real = std::mem::replace(&mut model.name, new);
                model.requested_name.get_or_insert(real);
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{measured_case, result_file};

    fn renamed(typed: &[&str]) -> Result<Vec<String>> {
        let cases = ["a", "b", "a=1"].map(|model| measured_case(model, "cpu", &[50.0]));
        let mut files = [result_file(cases.into())];
        rename(&mut files, &typed.iter().map(|pair| (*pair).to_owned()).collect::<Vec<_>>())?;
        Ok(files[0].results.iter().map(|case| case.model.name.clone()).collect())
    }

    #[test]
    fn names_may_be_swapped_and_may_hold_an_equals_sign() {
        assert_eq!(renamed(&["a=b", "b = a", "a=1=x=y"]).unwrap(), ["b", "a", "x=y"]);
    }

    #[test]
    fn a_name_that_is_unknown_empty_or_shared_is_refused() {
        for (typed, words) in [
            (&["c=d"][..], "\n  a\n  b\n  a=1"),
            (&["a"], "give OLD=NEW"),
            (&["b= "], "no new name"),
            (&["a=b"], "two different things"),
            (&["a=x", "b=x"], "two different things"),
            (&["a=x", "a=y"], "two new names"),
        ] {
            let error = renamed(typed).unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
        }
    }
}
