# Stands in for nixpkgs, which Debian's Nix is too old to evaluate. Its "Rust package" is the binary under test,
# and its builders run the flake's own scripts with this machine's programs.
{
  outputs =
    { self }:
    let
      genAttrs = names: make: builtins.listToAttrs (map (name: { inherit name; value = make name; }) names);

      packagesFor =
        system:
        let
          runCommand =
            name: { nativeBuildInputs ? [ ] }: script:
            derivation {
              inherit name system;
              builder = "/bin/bash";
              # Nix kills a builder once its output closes. Without the `exit`, bash would become the last command, and
              # coreutils close their output just before they end.
              args = [ "-ec" "${script}\nexit 0" ];
              PATH = builtins.concatStringsSep ":" (map (input: "${input}/bin") nativeBuildInputs ++ [ "/usr/bin" ]);
            };
          empty = name: runCommand name { } "mkdir $out";
        in
        genAttrs [ "cargo" "clippy" "git" "hyperfine" "installShellFiles" "openssh" "rustc" "rustfmt" "shellcheck" ] empty
        // {
          inherit runCommand;
          glibc.static = empty "glibc-static";
          lib = { licenses.mit = "MIT"; platforms.linux = [ system ]; };
          mkShell = { packages }: runCommand "shell" { nativeBuildInputs = packages; } "mkdir $out";
          rustPlatform.buildRustPackage =
            { pname, version, cargoLock, env, meta, postInstall, ... }:
            let
              locked = (builtins.fromTOML (builtins.readFile cargoLock.lockFile)).package;
            in
            # `cargoLock` would need a hash for each git dependency.
            assert builtins.all (crate: crate ? checksum || crate.name == pname) locked;
            assert builtins.match ".*crt-static.*" env.RUSTFLAGS != null;
            builtins.deepSeq meta (runCommand "${pname}-${version}" { } ''
              installShellCompletion() { for file; do test -s $file; done; }
              installManPage() { test -s $1; }
              install -D ${self}/preflight $out/bin/preflight
              ${postInstall}
            '');
        };
    in
    {
      lib = { inherit genAttrs; };
      legacyPackages = genAttrs [ "x86_64-linux" "aarch64-linux" ] packagesFor;
    };
}
