//! The revision that `build.rs` records, in a small package that has the same script.

use std::path::Path;
use std::process::Command;

const MANIFEST: &str = "[package]\nname = 'small'\nedition = '2024'\n[workspace]\n";
const PROGRAM: &str = r#"fn main() { print!(env!("BENCH_REVISION")) }"#;

struct Package(tempfile::TempDir);

impl Package {
    fn write(&self, name: &str, contents: &str) {
        let path = self.0.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, contents).unwrap();
    }

    /// Gives standard output and standard error.
    fn run(&self, program: &str, arguments: &str) -> [String; 2] {
        let mut command = Command::new(program);
        command.args(arguments.split(' ')).current_dir(&self.0);
        let output = command.env("CARGO_TARGET_DIR", "target").output().unwrap();
        assert!(output.status.success(), "{output:?}");
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap())
    }

    /// Commits every change, and gives the commit's short name.
    fn commit(&self) -> String {
        self.run("git", "add --all");
        self.run("git", "-c user.name=test -c user.email=test@example.invalid commit -qm change");
        self.run("git", "rev-parse HEAD")[0][..12].to_owned()
    }

    /// Gives the program's revision, and whether it had to be compiled.
    fn build(&self) -> (String, bool) {
        let [revision, log] = self.run(env!("CARGO"), "run --offline");
        (revision, log.contains("Compiling"))
    }
}

#[test]
#[ignore = "needs git; .ci/run includes it"]
fn the_revision_names_the_source_and_no_other_commit_compiles_it_again() {
    let package = Package(tempfile::tempdir().unwrap());
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("build.rs");
    package.write("build.rs", &std::fs::read_to_string(script).unwrap());
    package.write("Cargo.toml", MANIFEST);
    package.write("src/main.rs", PROGRAM);
    package.write(".gitignore", "target");
    for name in ["models.toml", "prompts/a", "suites/a", "include/library.rs", "README.md"] {
        package.write(name, "");
    }
    package.run(env!("CARGO"), "generate-lockfile --offline");
    package.run("git", "init -q");
    let first = package.commit();
    assert_eq!(package.build(), (first.clone(), true));

    package.write("README.md", "changed");
    package.commit();
    assert_eq!(package.build(), (first.clone(), false));
    // A phone's build is made later, and must agree with the computer's.
    package.write("README.md", "not committed");
    package.run(env!("CARGO"), "clean --offline");
    assert_eq!(package.build(), (first.clone(), true));

    package.write("prompts/b", "new");
    assert_eq!(package.build(), (format!("{first}-dirty"), true));
    let second = package.commit();
    assert_eq!(package.build(), (second, true));
}
