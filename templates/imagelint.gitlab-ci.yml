# Builds the project's Dockerfile, and fails on shared-library conflicts that its base image did not have.
# Set IMAGELINT_PACKAGE to what pip should install. Any option can be set as IMAGELINT_<OPTION>.
imagelint:
  stage: test
  image: python:3.13-slim-trixie
  services:
    - docker:28-dind
  variables:
    DOCKER_HOST: tcp://docker:2376
    DOCKER_TLS_CERTDIR: /certs
    DOCKER_TLS_VERIFY: "1"
    DOCKER_CERT_PATH: /certs/client
    # GitLab caches only what lies in the project's directory.
    IMAGELINT_CACHE_DIR: $CI_PROJECT_DIR/.imagelint-cache
  cache:
    key: imagelint-$CI_JOB_NAME_SLUG
    paths:
      - .imagelint-cache/
    when: always
  before_script:
    - apt-get update -qq && apt-get install -qq --no-install-recommends docker-cli docker-buildx git
    - pip install --quiet "${IMAGELINT_PACKAGE:?set it to what pip should install}"
  script:
    - imagelint gate "${IMAGELINT_BUILD_CONTEXT:-.}" --format gitlab=imagelint-quality.json --format junit=imagelint-junit.xml
  artifacts:
    when: always
    reports:
      codequality: imagelint-quality.json
      junit: imagelint-junit.xml
