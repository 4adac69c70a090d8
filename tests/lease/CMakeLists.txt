# Exhaustive searches of the Spin model of a pool's lease, which docs/volumes.md describes.

function(add_lease_search name outcome)
  list(TRANSFORM ARGN PREPEND -D OUTPUT_VARIABLE definitions)
  add_test(NAME model_lease_${name}
    COMMAND sh ${PROJECT_SOURCE_DIR}/tests/model/check.sh ${outcome} ${definitions})
  set_tests_properties(model_lease_${name} PROPERTIES LABELS model SKIP_RETURN_CODE 77
    RESOURCE_LOCK model TIMEOUT 400 ENVIRONMENT MODEL=${CMAKE_CURRENT_SOURCE_DIR}/lease.pml)
endfunction()

add_lease_search(three_members nothing MEMBERS=3)
add_lease_search(two_members nothing MEMBERS=2 REGAIN)
add_lease_search(three_writers nothing MEMBERS=1 WRITERS=3)

# That each check is needed.
foreach(fault NO_WAIT IGNORE_RENEWALS NO_SECOND_LOOK RENEW_AFTER_LAPSE NO_DOUBT START_WITH_HALF)
  string(TOLOWER ${fault} name)
  add_lease_search(${name} two-holders MEMBERS=2 REGAIN ${fault})
endforeach()
add_lease_search(clock_after_reading two-holders MEMBERS=3 CLOCK_AFTER_READING)
