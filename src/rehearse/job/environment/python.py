# Prints what this interpreter would make of a project. Its arguments are packages to import, `--`, and distributions.
# It must run on a Python that is too old for f-strings.
import sys

del sys.path[0]
import importlib.util
import locale

print("version " + ".".join(map(str, sys.version_info[:3])))
print("encoding " + locale.getpreferredencoding())
split = sys.argv.index("--")
for name in sys.argv[1:split]:
    spec = importlib.util.find_spec(name)
    if spec and spec.origin:
        print("origin " + name + " " + spec.origin)
if sys.argv[split + 1 :] and sys.version_info >= (3, 8):
    import importlib.metadata

    for name in sys.argv[split + 1 :]:
        try:
            importlib.metadata.distribution(name)
        except importlib.metadata.PackageNotFoundError:
            print("missing " + name)
            break
