//! Running this machine's programs on an emulated Ice Lake, since qemu has no AVX-512.
//!
//! Bochs emulates a whole PC. It boots Debian's kernel from a CD image, whose only files are busybox,
//! the programs and their libraries, and the serial port brings back what they print.

use std::path::{Path, PathBuf};

use xshell::{Shell, cmd};

use crate::{Result, debian, root, shell};

pub const PACKAGES: &[&str] = &["bochs", "bochs-term", "bochsbios", "vgabios", "cpio", "genisoimage"];

/// A guest that hangs is stopped after this many seconds.
const TIME_LIMIT: &str = "1800";
const PASSED: &str = "every program passed";

/// Nobody reads the terminal that shows the screen, so frequent updates would fill it and stop the guest.
const MACHINE: &str = "\
cpu: model=corei7_icelake_u, ips=100000000, reset_on_triple_fault=0
megs: 512
ata0-master: type=cdrom, path=boot.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=serial.txt
clock: sync=none
display_library: term
vga: update_freq=1, realtime=0
sound: driver=dummy
speaker: enabled=0
log: bochs.log
panic: action=fatal
";

/// Bochs reports the compact forms of `xsave` wrongly, and the other features that are cleared are slow.
const BOOT: &str = "\
default linux
label linux
kernel /vmlinuz
append initrd=/initrd console=ttyS0,115200 quiet mitigations=off nokaslr cryptomgr.notests \
noxsaves clearcpuid=xsaves,xsavec,fsrm,pku
";

/// Runs test `programs` with one `variable` set. Returns whether all passed, and what they printed.
pub fn run(programs: &[PathBuf], variable: (&str, &str)) -> Result<(bool, String)> {
    let (sh, guest) = (shell()?, root().join("target/cross/guest"));
    let kernel = debian::resolve(&sh, "linux-image-cloud-amd64")?;
    debian::unpack(&sh, &["busybox-static", "isolinux", "syslinux-common", &kernel], &guest)?;
    let folder = root().join("target/cross/bochs");
    sh.remove_path(&folder)?;
    sh.change_dir(sh.create_dir(folder)?);

    sh.create_dir("cd")?;
    write_initramfs(&sh, &guest, programs, variable)?;
    write_disc(&sh, &guest)?;
    sh.write_file("bochsrc", MACHINE)?;
    sh.write_file("debugger", "continue\n")?;
    // Bochs takes even a power-off for a failure.
    let bochs = cmd!(sh, "timeout --signal KILL {TIME_LIMIT} bochs -q -f bochsrc -rc debugger");
    let complaints = bochs.env("TERM", "xterm").ignore_status().output()?.stderr;
    let printed = sh.read_binary_file("serial.txt").unwrap_or(complaints);
    let printed = String::from_utf8_lossy(&printed).replace('\r', "");
    Ok((printed.contains(PASSED), printed))
}

fn write_initramfs(sh: &Shell, guest: &Path, programs: &[PathBuf], (name, value): (&str, &str)) -> Result {
    let _inside = sh.push_dir(sh.create_dir("files")?);
    sh.copy_file(guest.join("bin/busybox"), "busybox")?;
    let mut commands = String::new();
    for (number, program) in programs.iter().enumerate() {
        let copy = format!("program{number}");
        cmd!(sh, "strip -o {copy} {program}").quiet().run()?;
        let libraries = cmd!(sh, "ldd {program}").read()?;
        let libraries = libraries.split_whitespace().filter(|word| word.starts_with('/'));
        cmd!(sh, "cp --parents --dereference {libraries...} .").quiet().run()?;
        commands += &format!("/{copy} --show-output --color never && ");
    }
    sh.write_file("init", format!("#!/busybox sh\nexport {name}={value}\n{commands}echo {PASSED}\n/busybox sleep 1\n/busybox poweroff -f\n"))?;
    cmd!(sh, "chmod +x init").quiet().run()?;
    let files = cmd!(sh, "find .").read()?;
    Ok(cmd!(sh, "cpio --quiet --create --format newc --file ../cd/initrd").stdin(files).quiet().run()?)
}

fn write_disc(sh: &Shell, guest: &Path) -> Result {
    let is_kernel =
        |path: &PathBuf| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"vmlinuz"));
    let kernel = sh.read_dir(guest.join("boot"))?.into_iter().find(is_kernel);
    sh.copy_file(kernel.ok_or("the kernel's package has no kernel")?, "cd/vmlinuz")?;
    sh.copy_file(guest.join("usr/lib/ISOLINUX/isolinux.bin"), "cd")?;
    sh.copy_file(guest.join("usr/lib/syslinux/modules/bios/ldlinux.c32"), "cd")?;
    sh.write_file("cd/isolinux.cfg", BOOT)?;
    let booting = "-b isolinux.bin -no-emul-boot -boot-load-size 4 -boot-info-table".split(' ');
    Ok(cmd!(sh, "genisoimage -quiet -o boot.iso {booting...} cd").quiet().run()?)
}
