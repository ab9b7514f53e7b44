name: imagelint
description: Build a Dockerfile, and fail on shared-library conflicts that its base image did not have
branding:
  icon: link
  color: blue

inputs:
  context:
    description: The build context
    default: .
  dockerfile:
    description: The Dockerfile, if it is not the one in the context
  build-args:
    description: Build arguments, one KEY=VALUE on each line
  target:
    description: The stage to build
  platform:
    description: The platform to build for
  tag:
    description: Keep the built image under this name
  image:
    description: Scan this image instead of building one
  policy:
    description: Target policies or policy files, separated by commas
  baseline:
    description: An earlier JSON report or another image, to compare with instead of the base image
  fail-on:
    description: error, warning or never
  category:
    description: Keeps the results and the cache apart from those of another job

outputs:
  sarif:
    description: The SARIF report's path
    value: ${{ steps.run.outputs.sarif }}
  json:
    description: The JSON report's path
    value: ${{ steps.run.outputs.json }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.13"
        update-environment: false

    - id: install
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/imagelint"
        "$RUNNER_TEMP/imagelint/bin/python" -m pip install --quiet "$GITHUB_ACTION_PATH"

    - id: restore
      uses: actions/cache/restore@v4
      with:
        path: ${{ runner.temp }}/imagelint-cache
        key: imagelint-${{ github.job }}-${{ inputs.category }}-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: |
          imagelint-${{ github.job }}-${{ inputs.category }}-
          imagelint-

    # Inputs reach the script as variables, so that none is ever read as shell code.
    - id: run
      shell: bash
      env:
        CONTEXT: ${{ inputs.context }}
        IMAGE: ${{ inputs.image }}
        GIVEN_DOCKERFILE: ${{ inputs.dockerfile }}
        GIVEN_BUILD_ARG: ${{ inputs.build-args }}
        GIVEN_TARGET: ${{ inputs.target }}
        GIVEN_PLATFORM: ${{ inputs.platform }}
        GIVEN_TAG: ${{ inputs.tag }}
        GIVEN_POLICY: ${{ inputs.policy }}
        GIVEN_BASELINE: ${{ inputs.baseline }}
        GIVEN_FAIL_ON: ${{ inputs.fail-on }}
        GIVEN_CATEGORY: ${{ inputs.category }}
      run: |
        for name in "${!GIVEN_@}"; do
          if [ -n "${!name}" ]; then export "IMAGELINT_${name#GIVEN_}=${!name}"; fi
        done
        if [ -n "$IMAGE" ]; then what=(scan -- "$IMAGE"); else what=(gate -- "$CONTEXT"); fi
        out=$(mktemp -d "$RUNNER_TEMP/imagelint-report.XXXXXX")
        status=0
        "$RUNNER_TEMP/imagelint/bin/imagelint" "${what[0]}" --cache-dir "$RUNNER_TEMP/imagelint-cache" \
          --format text --format github --format "markdown=$GITHUB_STEP_SUMMARY" \
          --format "sarif=$out/imagelint.sarif" --format "json=$out/imagelint.json" "${what[@]:1}" || status=$?
        if [ "$status" -le 1 ]; then
          printf '%s\n' "sarif=$out/imagelint.sarif" "json=$out/imagelint.json" >>"$GITHUB_OUTPUT"
        fi
        exit "$status"

    # actions/cache itself saves only after a job that passed.
    - if: ${{ !cancelled() && steps.run.outputs.json }}
      uses: actions/cache/save@v4
      with:
        path: ${{ runner.temp }}/imagelint-cache
        key: ${{ steps.restore.outputs.cache-primary-key }}
