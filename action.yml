name: kernelvet
description: Checks the kernels of a kvet.toml on a kernelvet lab, and annotates each finding.

inputs:
  url:
    description: The lab's URL.
    required: true
  token:
    description: A token of the lab, with the role `submitter`.
    required: true
  kernel:
    description: One kernel of kvet.toml. By default all.
    default: ""
  suite:
    description: "`quick`, `standard` or `deep`. By default as kvet.toml says."
    default: ""
  working-directory:
    description: The folder that holds kvet.toml.
    default: "."

runs:
  using: composite
  steps:
    # It leaves the workflow's own Python alone, so each step below says where its library is.
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.12"
        update-environment: false

    # The lab runs the kernels, so this goes without torch.
    - name: Install the client
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        export LD_LIBRARY_PATH="${PYTHON%/bin/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        cd "$GITHUB_ACTION_PATH"
        "$PYTHON" -m venv "$RUNNER_TEMP/kvet"
        "$PYTHON" docker/requirements.py torch triton numpy nvidia-ml-py psycopg |
          "$RUNNER_TEMP/kvet/bin/pip" install --quiet --requirement /dev/stdin
        "$RUNNER_TEMP/kvet/bin/pip" install --quiet --no-deps .

    - name: Check the kernels
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        KVET_URL: ${{ inputs.url }}
        KVET_TOKEN: ${{ inputs.token }}
        KERNEL: ${{ inputs.kernel }}
        SUITE: ${{ inputs.suite }}
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        export LD_LIBRARY_PATH="${PYTHON%/bin/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        if [ -z "$KVET_URL" ] || [ -z "$KVET_TOKEN" ]; then
          echo "::error::kernelvet needs a url and a token. A fork's pull request gets no secrets."
          exit 2
        fi
        exec "$RUNNER_TEMP/kvet/bin/kvet" check --config kvet.toml --format github \
          ${SUITE:+--suite "$SUITE"} -- ${KERNEL:+"$KERNEL"}
