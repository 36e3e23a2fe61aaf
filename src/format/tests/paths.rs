use super::*;

#[test]
fn errors_name_the_whole_path() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("m.gguf");
    let shown = path.to_str().unwrap();
    assert_refused(Checkpoint::open(&path), &[shown, "no such file"]);
    assert_refused(
        Checkpoint::open_vocabulary(folder.path()),
        &[folder.path().to_str().unwrap(), "no weights"],
    );
    std::fs::write(&path, "").unwrap();
    assert_refused(Checkpoint::open(&path), &[shown, "empty"]);
    assert_refused(Checkpoint::open(folder.path()), &[shown, "empty"]);
}

#[cfg(unix)]
#[test]
fn a_broken_link_is_not_an_absent_file() {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in Model::folder("single").0 {
        std::fs::write(folder.path().join(name), bytes).unwrap();
    }
    std::os::unix::fs::symlink("gone", folder.path().join("chat_template.jinja")).unwrap();
    assert_refused(Checkpoint::open(folder.path()), &["chat_template.jinja", "link"]);
}

#[test]
fn a_later_writer_removes_only_abandoned_parts() {
    let folder = tempfile::tempdir().unwrap();
    let other = std::process::id() + 1;
    let part = |name: &str, mark: &str| folder.path().join(format!("{name}.gguf.{mark}{other}.part"));
    let killed = part("a", "sconce-");
    let running = part("b", "sconce-");
    let foreign = part("c", "");
    let files = [&killed, &running, &foreign].map(|path| std::fs::File::create(path).unwrap());
    files[1].lock().unwrap();
    crate::format::Unfinished::create(&folder.path().join("c.gguf"), 0).unwrap().finish().unwrap();
    assert_eq!([killed, running, foreign].map(|path| path.exists()), [false, true, true]);
}
