# Sourced by the scripts: `install EXTRAS` puts this checkout into .venv and activates it.
cd "$(dirname "${BASH_SOURCE[0]}")/.."

install() {
    [ -x .venv/bin/pip ] || python3 -m venv .venv
    source .venv/bin/activate
    pip install --quiet "torch==2.13.0"
    pip install --quiet --editable ".[$1]"
}
