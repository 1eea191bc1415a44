file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(kiln_cache STATIC ${sources})
target_link_libraries(kiln_cache PUBLIC PkgConfig::SQLITE PkgConfig::ZSTD PkgConfig::CRYPTO
                                        Threads::Threads)
